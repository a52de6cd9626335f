package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestCaptureAndShortNames(t *testing.T) {
	parsed, err := parse("nomad {\nCAPTURE\t10.0.0.2:53 169.254.0.2 10.0.0.2\r\nshort_names Shop\nlocal_node " + someNode + "\n}")
	if err != nil || fmt.Sprint(parsed.Capture) != "[10.0.0.2 169.254.0.2]" || !parsed.ShortNames || parsed.HostNamespace != "Shop" {
		t.Errorf("got %+v, %v", parsed, err)
	}
}

func TestCaptureMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"capture":                  "wrong arguments for capture",
		"capture dns.example":      `cannot capture "dns.example": expected the IPv4 address`,
		"capture 10.0.0.2:5353":    "expected port 53",
		"capture fd00::53":         "cannot capture fd00::53: expected an IPv4 address",
		"capture 224.0.0.251":      "expected the address of one machine",
		"capture 255.255.255.255":  "expected the address of one machine",
		"short_names *":            "expected the name of one namespace",
		"short_names shop billing": "wrong arguments for short_names",
	} {
		if _, err := parse("nomad {\n" + text + "\nlocal_node " + someNode + "\n}"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", text, err, want)
		}
	}
}
