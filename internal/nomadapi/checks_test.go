package nomadapi

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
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

func TestOnlyAFailureInWhichTheNodeHadNoSayCountsAgainstIt(t *testing.T) {
	for _, tc := range []struct {
		status           int
		message          string
		noAnswer, noPath bool
	}{
		{http.StatusNotFound, "No path to node", true, true},
		{http.StatusInternalServerError, "rpc error: EOF", true, false},
		{http.StatusForbidden, "Permission denied", false, false},
		{http.StatusNotFound, "resource not found", false, false},
	} {
		_, err := answeredBy(t, nomadtest.Fail(tc.status, tc.message), Connection{}).Checks(t.Context(), "default", "a1")
		if got, is := errors.AsType[*registry.NoAnswerError](err); is != tc.noAnswer || is && got.NoPath != tc.noPath {
			t.Errorf("%+v: got %#v", tc, err)
		}
	}
}

func TestWhatACheckAsks(t *testing.T) {
	const tcp = `"Type": "tcp"`
	for _, tc := range []struct {
		service, check string
		want           *registry.CheckRequest
	}{
		{`"PortLabel": "web"`, tcp, &registry.CheckRequest{Host: "10.0.0.1", Port: 20001}},
		{`"PortLabel": "web", "AddressMode": "alloc"`, tcp + `, "PortLabel": "admin"`, &registry.CheckRequest{Host: "10.0.0.1", Port: 20002}},
		{`"PortLabel": "web", "AddressMode": "alloc"`, tcp + `, "AddressMode": "alloc"`, &registry.CheckRequest{Port: 80}},
		{`"PortLabel": "admin"`, tcp + `, "AddressMode": "alloc"`, &registry.CheckRequest{Host: "172.26.64.2", Port: 20002}},
		{`"PortLabel": "5432", "Address": "${attr.x}"`, tcp, &registry.CheckRequest{Port: 5432}},
		{`"PortLabel": "web"`, `"Type": "http", "Path": "/up?x", "Header": {"Host": ["a"]}, "Timeout": 2`, &registry.CheckRequest{
			Host: "10.0.0.1", Port: 20001, Scheme: "http", Path: "/up?x", Header: map[string][]string{"Host": {"a"}}, Timeout: 2,
		}},
		{`"PortLabel": "web"`, `"Type": "http", "Path": "/${NOMAD_ALLOC_ID}"`, nil},
		{`"PortLabel": "web"`, `"Type": "http", "Header": {"Token": ["${SECRET}"]}`, nil},
		{`"PortLabel": "web"`, `"Type": "grpc"`, nil},
		{`"PortLabel": "${X}"`, tcp, nil},
	} {
		body := `{"TaskGroup": "g", "NetworkStatus": {"Address": "172.26.64.2"}, "AllocatedResources": {"Shared": {"Ports": [
			{"Label": "web", "Value": 20001, "To": 80, "HostIP": "10.0.0.1"}, {"Label": "admin", "Value": 20002, "To": -1, "HostIP": "10.0.0.1"}]}},
			"Job": {"TaskGroups": [{"Name": "g", "Services": [{"Provider": "nomad", ` + tc.service + `, "Checks": [{` + tc.check + `}]}]}]}}`
		blocks, err := answeredBy(t, nomadtest.Body(body), Connection{}).ServiceBlocks(t.Context(), "default", "a1")
		if err != nil {
			t.Fatal(err)
		}
		if got := blocks[0].Checks[0].Request; !reflect.DeepEqual(got, tc.want) {
			t.Errorf("%s with %s: got %+v, want %+v", tc.service, tc.check, got, tc.want)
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
