package nomadapi

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// readNode returns what is made of one row, which has the resources only when they are asked for.
func readNode(t *testing.T, fields, taskAddress string) (node registry.Node, requests int) {
	t.Helper()
	client := answeredBy(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests++
		resources := "null"
		if r.URL.Query().Get("resources") == "true" {
			resources = fmt.Sprintf(`{"Networks": [{"Mode": "bridge", "IP": ""}, {"Mode": "host", "IP": %q}]}`, taskAddress)
		}
		w.Header().Set("X-Nomad-Index", "7")
		_, _ = fmt.Fprintf(w, `[{"ID": "n", %s, "NodeResources": %s,
			"Drivers": {"docker": {"Attributes": {"driver.docker.bridge_ip": "192.168.99.1"}}}}]`, fields, resources)
	}), Connection{})
	nodes, _, err := client.Nodes(t.Context(), Read{})
	if err != nil {
		t.Fatal(err)
	}
	return nodes["n"], requests
}

func TestANodeHasAnAddressThatOthersCanUseOrNone(t *testing.T) {
	for _, tc := range []struct {
		advertised, tasks, want string
		requests                int
	}{
		{"203.0.113.5", "10.0.0.5", "203.0.113.5", 1},
		{"127.0.0.1", "10.0.0.5", "10.0.0.5", 2},
		{"::1", "10.0.0.5", "10.0.0.5", 2},
		{"172.17.0.1", "10.0.0.5", "10.0.0.5", 2},
		{"172.26.64.1", "10.0.0.5", "10.0.0.5", 2},
		{"192.168.99.1", "10.0.0.5", "10.0.0.5", 2},
		{"127.0.0.1", "172.17.0.1", "", 2},
		{"127.0.0.1", "", "", 2},
		{"127.0.0.2", "127.0.0.1", "127.0.0.2", 2},
	} {
		node, requests := readNode(t, fmt.Sprintf(`"Address": %q`, tc.advertised), tc.tasks)
		if node.Address != tc.want || requests != tc.requests {
			t.Errorf("%+v: got %q after %d requests", tc, node.Address, requests)
		}
	}
}

func TestTheStateOfANode(t *testing.T) {
	for fields, want := range map[string]registry.Node{
		`"Status": "ready", "SchedulingEligibility": "eligible"`: {ID: "n"},
		`"SchedulingEligibility": "ineligible"`:                  {ID: "n", Ineligible: true},
		`"Drain": true`:                                          {ID: "n", Ineligible: true},
		`"Status": "disconnected"`:                               {ID: "n", Disconnected: true},
		`"Status": "down"`:                                       {},
	} {
		if got, _ := readNode(t, fields, ""); got != want {
			t.Errorf("%s: got %+v", fields, got)
		}
	}
}
