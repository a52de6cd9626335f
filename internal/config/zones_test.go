package config

import (
	"strings"
	"testing"
)

func TestMistakesInNameOptionsSayWhatToWrite(t *testing.T) {
	for text, want := range map[string]string{
		"zone service.nomad":                       `:2 - zone is not an option: write the zones before the brace, as in "nomad service.nomad {"`,
		"Zones a.test b.test":                      `"nomad a.test b.test {"`,
		"zone":                                     `"nomad service.nomad {"`,
		"consul_zone consul a,b":                   "with spaces between",
		"consul_zone consul other.test":            "a line of its own",
		"consul_zone consul a\nconsul_zone consul": "on one line",
		"srv_targets service":                      "expected zone or parent",
		"allow":                                    `expected "allow CIDR..."`,
		"allow 10.0.0.0/33":                        "expected networks",
		"explain ::ffff:10.0.0.0/104":              "in its usual form",
	} {
		if _, err := parse("nomad {\n" + text + "\n}"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", text, err, want)
		}
	}
}
