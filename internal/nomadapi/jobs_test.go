package nomadapi

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func TestWhatAJobLacksAndWhatItTakesToKnow(t *testing.T) {
	job := func(kind string) http.Handler {
		return nomadtest.Body(`{"Type": "` + kind + `", "TaskGroups": [
			{"Name": "a", "Count": 1, "Services": [{"Name": "web", "Provider": "nomad"}]},
			{"Name": "b", "Count": 1, "Services": [{"Name": "db", "Provider": "nomad"}]}]}`)
	}
	allocation := func(group, desired, actual string) string {
		return fmt.Sprintf(`{"TaskGroup": %q, "DesiredStatus": %q, "ClientStatus": %q}`, group, desired, actual)
	}
	drained := allocation("a", "stop", "complete")
	for _, tc := range []struct {
		name                     string
		job                      http.Handler
		filter, has, allocations string
		want                     string
		fault                    Fault
		requests                 int
	}{
		{name: "crashed", job: job("service"), has: "db", want: "web", requests: 1},
		{name: "hidden", job: job("service"), filter: `"public" in Tags`, want: "web", requests: 2},
		{name: "purged", job: http.NotFoundHandler(), requests: 1},
		{name: "denied", job: nomadtest.Fail(403, "Permission denied"), fault: Denied, requests: 1},
		{name: "system, running", job: job("system"), has: "db web", requests: 1},
		{name: "system, drained", job: job("system"), allocations: drained + "," + allocation("b", "stop", "running"), requests: 2},
		{name: "system, failed", job: job("system"), allocations: drained + "," + allocation("b", "run", "failed"), want: "db", requests: 2},
		{name: "system, lost", job: job("system"), has: "db", allocations: allocation("a", "stop", "lost") + "," + drained, want: "web", requests: 2},
		{name: "system, collected", job: job("system"), want: "db web", requests: 2},
	} {
		t.Run(tc.name, func(t *testing.T) {
			nomad, requests := http.NewServeMux(), 0
			nomad.Handle("/v1/job/shop", tc.job)
			nomad.Handle("/v1/job/shop/services", nomadtest.Body(`[{"ServiceName": "db"}]`))
			nomad.Handle("/v1/job/shop/allocations", nomadtest.Body("["+tc.allocations+"]"))
			client := answeredBy(t, nomad, Connection{})
			client.observe = func(string, Fault) { requests++ }
			got, err := client.MissingServices(t.Context(), registry.Job{Namespace: "default", ID: "shop"}, registry.Selection{Filter: tc.filter},
				func(service string) bool { return !strings.Contains(tc.has, service) })
			if strings.Join(got, " ") != tc.want || FaultOf(err) != tc.fault || requests != tc.requests {
				t.Errorf("got %q and %v in %d requests, want %q and %q in %d", got, err, requests, tc.want, tc.fault, tc.requests)
			}
		})
	}
}

func TestAJobsIDStaysInItsPath(t *testing.T) {
	for id, want := range map[string]string{"shop/eu": "/v1/job/shop/eu", "a?b=c#d%2F": "/v1/job/a?b=c#d%2F", "../acl/tokens": "", "a//b": ""} {
		asked := make(chan string, 10)
		client := answeredBy(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			asked <- r.URL.Path
			http.NotFound(w, r)
		}), Connection{})
		_, err := client.MissingServices(t.Context(), registry.Job{Namespace: "default", ID: id}, registry.Selection{}, func(string) bool { return true })
		var got string
		if len(asked) > 0 {
			got = <-asked
		}
		if got != want || (err != nil) != (want == "") {
			t.Errorf("%q: asked for %q and got %v, want %q", id, got, err, want)
		}
	}
}
