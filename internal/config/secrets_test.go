package config

import (
	"strings"
	"testing"
)

func TestSecretsMistakesAreNamed(t *testing.T) {
	t.Setenv("NOMAD_SECRETS_DIR", "")
	if _, err := parse("nomad {\nsecrets nomad/jobs/dns key\n}"); err == nil || !strings.Contains(err.Error(), "in a Nomad task") {
		t.Errorf("outside a task: got %v", err)
	}
	t.Setenv("NOMAD_SECRETS_DIR", "/secrets")
	for text, want := range map[string]string{
		"nomad/jobs/dns":                        "wrong arguments for secrets",
		"nomad/jobs/dns?x key":                  "the path of a Nomad variable",
		"nomad/jobs/dns ../key":                 "a name of letters",
		"nomad/jobs/dns api.sock":               "a name of letters",
		"nomad/jobs/dns nomad_token":            "no other secret has",
		"nomad/jobs/dns key\nsecrets other key": "no other secret has",
	} {
		if _, err := parse("nomad {\nsecrets " + text + "\n}"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("secrets %q: got %v, want an error with %q", text, err, want)
		}
	}
}
