package nomadapi

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func TestOnlyAnUnknownAllocationIsTakenForOne(t *testing.T) {
	for message, want := range map[string]bool{
		`Unknown allocation "a1"`: true, `Unknown node "n1"`: true, "No path to node": false, "resource not found": false,
	} {
		_, err := answeredBy(t, nomadtest.Fail(http.StatusNotFound, message), Connection{}).Checks(t.Context(), "default", "a1")
		if errors.Is(err, registry.ErrUnknownAllocation) != want || FaultOf(err) != NotFound || strings.Contains(err.Error(), "token") {
			t.Errorf("%s: got %v", message, err)
		}
	}
}

func TestAllocationEndedNeedsProof(t *testing.T) {
	for name, tc := range map[string]struct {
		index, body string
		ended       bool
		fault       Fault
	}{
		"collected":           {index: "7", body: `[]`, ended: true},
		"lost":                {index: "7", body: `[{"ID": "a1", "ClientStatus": "lost"}]`, ended: true},
		"running":             {index: "7", body: `[{"ID": "a1", "ClientStatus": "running"}]`},
		"disconnected":        {index: "7", body: `[{"ID": "a1", "ClientStatus": "unknown"}]`},
		"an agent that stops": {index: "0", body: `[]`, fault: NoIndex},
	} {
		client := answeredBy(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("stale") {
				t.Error("a stale read proves nothing")
			}
			w.Header().Set("X-Nomad-Index", tc.index)
			_, _ = w.Write([]byte(tc.body))
		}), Connection{})
		if ended, err := client.AllocationEnded(t.Context(), "default", "a1"); ended != tc.ended || FaultOf(err) != tc.fault {
			t.Errorf("%s: got %v, %v", name, ended, err)
		}
	}
}

func TestServiceBlocks(t *testing.T) {
	read := func(body string) ([]registry.ServiceBlock, error) {
		return answeredBy(t, nomadtest.Body(body), Connection{}).ServiceBlocks(t.Context(), "default", "a1")
	}
	blocks, err := read(`{"TaskGroup": "g", "Job": {"TaskGroups": [{"Name": "other"}, {"Name": "g",
		"Services": [
			{"Name": "old", "Provider": "consul"},
			{"Name": "web", "PortLabel": "p", "Provider": "nomad", "Checks": [{"Name": "up"}]},
			{"Name": "web", "PortLabel": "q", "Provider": "nomad", "Checks": [{"Name": "up"}]}],
		"Tasks": [{"Name": "t", "Services": [{"Name": "${X}", "TaskName": "t", "Provider": "nomad"}]}]}]}}`)
	if err != nil || len(blocks) != 3 {
		t.Fatalf("got %+v, %v", blocks, err)
	}
	if blocks[0].RegistrationID != "_nomad-task-a1-group-g-web-p" || blocks[2].RegistrationID != "_nomad-task-a1-t-${X}-" || blocks[2].Task != "t" {
		t.Errorf("got %+v", blocks)
	}
	if len(blocks[0].Checks) != 1 || len(blocks[1].Checks) != 0 {
		t.Errorf("Nomad runs only the first of two equal checks, but got %+v", blocks)
	}
	for body, want := range map[string]Fault{`{}`: Malformed, `[`: Malformed, `{"Job": [` + strings.Repeat(`"text",`, 2<<20): TooLarge} {
		if _, err := read(body); FaultOf(err) != want {
			t.Errorf("%.10q: got %v, want %s", body, err, want)
		}
	}
}

func TestLocalAgentTakesItsTokenFileOnceThatIsWritten(t *testing.T) {
	cluster := nomadtest.NewCluster()
	fake := cluster.NewAgent()
	t.Cleanup(fake.Close)
	fake.Intercept(nomadtest.Under("/", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write([]byte(`{"x": {"ID": "` + r.Header.Get("X-Nomad-Token") + `"}}`))
	})))
	file := filepath.Join(t.TempDir(), "token")
	agent, err := NewLocalAgent(Connection{Addresses: []string{fake.URL}, Token: "stanza"}, file, Options{Dial: cluster.Dial})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(agent.Close)
	for _, step := range []struct{ content, want string }{{"", "stanza"}, {"\r\n", "stanza"}, {"own\n", "own"}, {"\n", "own"}} {
		if step.content != "" {
			if err := os.WriteFile(file, []byte(step.content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if sent, err := agent.Checks(t.Context(), "default", "a1"); err != nil || sent[0].ID != step.want {
			t.Errorf("with %q in the file: sent %v, %v, want %s", step.content, sent, err, step.want)
		}
	}
}
