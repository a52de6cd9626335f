package status_test

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/status"
	"github.com/corednsnomad/coredns-nomad/internal/status/cli"
)

func run(args ...string) (code int, stdout, stderr string) {
	var out, errors strings.Builder
	code = cli.Run(args, &out, &errors)
	return code, out.String(), errors.String()
}

// expectCommands takes the exit status, and text of the output with its columns closed up.
func expectCommands(t *testing.T, rows map[string]outcome) {
	t.Helper()
	for line, want := range rows {
		code, stdout, stderr := run(strings.Fields(line)...)
		if got := strings.Join(strings.Fields(stdout+stderr), " "); code != want.code || !strings.Contains(got, want.text) || (code == 2) != (stderr != "") {
			t.Errorf("coredns %s: got %d and\n%s%s\nwant %d and %q", line, code, stdout, stderr, want.code, want.text)
		}
	}
}

type outcome struct {
	code int
	text string
}

func TestCommandsTellByTheirExitStatus(t *testing.T) {
	w := newWorld(t)
	w.ShortNames = true
	w.check(failing, "10.0.0.1")
	w.put(service("shop/web", "10.0.0.1"), service("blog/db", "10.0.0.1", "10.0.0.2"))
	_, port, _ := net.SplitHostPort(w.listen())
	t.Setenv("COREDNS_STATUS", "")
	t.Setenv("NOMAD_PORT_status", port)
	expectCommands(t, map[string]outcome{
		"services":                             {1, "shop web down 0/1 - - a check is failing, says node worker-1: homepage"},
		"services -namespace blog":             {0, "blog db degraded 1/2"},
		"services wbe":                         {1, "No service matches"},
		"services -state down -namespace blog": {0, "No service matches"},
		"services -namespace blgo":             {1, "No service matches"},
		"services -state ill":                  {2, "expected one of"},
		"services -help":                       {0, "The exit status is 1 if a listed service is down"},
		"services -yaml":                       {2, "not defined: -yaml"},
		"why db -namespace blog":               {0, "address=10.0.0.2"},
		"why -namespace blog db -json":         {0, `"works": true`},
		"why web.service.shop.nomad":           {1, "10.0.0.1:80 worker-1 aaaaaaaa web - - withheld: a check is failing"},
		"why web":                              {1, "web exists in the namespace shop"},
		"why example.test":                     {2, "the answer depends on the resolver"},
		"why":                                  {2, "expected a name"},
		"why a b":                              {2, `"b" is one too many`},
		"status":                               {0, "Cluster home current, 2 services, 3 instances"},
		"status -json":                         {0, `"problems": []`},
		"stat":                                 {2, "there is no command"},
	})

	w.store.Update(registry.Update{Status: registry.Status{Loaded: true, StaleSince: time.Now(), Problem: "Nomad is unreachable"}}, false)
	expectCommands(t, map[string]outcome{"services db -json": {2, `"stale": "Nomad is unreachable"`}})
	w.store.Update(registry.Update{Status: registry.Status{Problem: "Nomad is unreachable"}}, false)
	expectCommands(t, map[string]outcome{
		"status":        {1, "CRITICAL Nothing is loaded from Nomad"},
		"services":      {2, "the list may be incomplete: nothing loaded yet"},
		"why db.nomad.": {1, "result=SERVFAIL"},
	})
	t.Setenv("NOMAD_PORT_status", "")
	expectCommands(t, map[string]outcome{"status": {2, "no server to ask"}})
}

func TestTheCommandListsServicesBeyondOnePage(t *testing.T) {
	w := newWorld(t)
	w.put(services("shop", 1100, "10.0.0.1")...)
	address := "http://" + w.listen() + "/"
	for search, want := range map[string]int{"s": 1100, "s00007": 1, "none": 0} {
		var list status.ServiceList
		_, stdout, stderr := run("services", search, "-json", "-address", address)
		if err := json.Unmarshal([]byte(stdout), &list); err != nil || len(list.Items) != want {
			t.Errorf("%s: got %d services, want %d: %v %s", search, len(list.Items), want, err, stderr)
		}
	}
}
