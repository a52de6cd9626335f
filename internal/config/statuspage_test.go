package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/coredns/caddy"
)

func TestStatusPage(t *testing.T) {
	for options, want := range map[string]string{
		"explain\nstatus_page 10.0.0.1:80 LocalHost:80\r\nstatus_page 127.0.0.1:80 [::1]:80 :81": "[10.0.0.1:80 127.0.0.1:80 [::1]:80 0.0.0.0:81]",
		"status_page 127.0.0.1:80":         "status_page needs explain",
		"explain\nstatus_page 8053":        `got "8053", expected an IP address and a port`,
		"explain\nstatus_page 127.0.0.1:0": "expected an IP address and a port",
		"explain\nstatus_page dns.test:80": "expected an IP address and a port",
	} {
		parsed, err := Parse(caddy.NewTestController("dns", "nomad {\n"+options+"\n}"))
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(parsed.StatusPage)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", options, got, want)
		}
	}
}
