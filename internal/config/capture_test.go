package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/coredns/caddy"
)

func parseInBlock(key, options string) (*Config, error) {
	c := caddy.NewTestController("dns", "nomad nomad {\n"+options+"\n}")
	c.ServerBlockKeys = []string{key}
	return Parse(c)
}

func TestCaptureAndShortNames(t *testing.T) {
	parsed, err := parseInBlock(".:53", "CAPTURE\t10.0.0.2:53 169.254.0.2 10.0.0.2\r\nshort_names Shop\nlocal_node "+someNode)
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
		if _, err := parseInBlock(".:53", text+"\nlocal_node "+someNode); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", text, err, want)
		}
	}
	for _, text := range []string{"capture 10.0.0.2", "short_names"} {
		if _, err := parseInBlock("nomad:53", text+"\nlocal_node "+someNode); err == nil || !strings.Contains(err.Error(), "root zone") {
			t.Errorf("%q outside the root zone: got %v", text, err)
		}
	}
}
