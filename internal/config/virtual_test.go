package config

import (
	"net/netip"
	"strings"
	"testing"
)

func TestVirtual(t *testing.T) {
	for text, want := range map[string]netip.Prefix{
		"":                       {},
		"virtual":                netip.MustParsePrefix("244.0.0.0/6"),
		"VIRTUAL\t10.9.8.4/30\r": netip.MustParsePrefix("10.9.8.4/30"),
	} {
		if got := mustParse(t, "nomad {\n"+text+"\nlocal_node "+someNode+"\n}").Virtual; got != want {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}

func TestVirtualMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"":                       "needs the option local_node",
		`""`:                     "expected an IPv4 range",
		"244.0.0.0":              "expected an IPv4 range",
		"244.0.0.0/31":           "at least 4 addresses",
		"fd00::/16":              "expected an IPv4 range",
		"::ffff:244.0.0.0/102":   "expected an IPv4 range",
		"244.0.0.1/24":           "first address of the range: 244.0.0.0/24",
		"240.0.0.0/4":            "leaves out 255.255.255.255/32",
		"127.8.0.0/16":           "leaves out 127.0.0.0/8",
		"0.0.0.0/0":              "leaves out 0.0.0.0/8",
		"244.0.0.0/8 10.0.0.0/8": "wrong arguments for virtual",
		"\nvirtual":              "already set",
	} {
		if _, err := parse("nomad {\nvirtual " + text + "\n}"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("virtual %q: got %v, want an error with %q", text, err, want)
		}
	}
}
