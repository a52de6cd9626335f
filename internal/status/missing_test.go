package status_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/status"
)

func TestMissingServicesAreDownAmongTheOthers(t *testing.T) {
	w := newWorld(t)
	w.put(service("shop/b", "10.0.0.1"), service("shop/d", "10.0.0.2"), service("blog/c", "10.0.0.3"))
	w.Clusters[0].Missing.Adopt([]registry.Missing{{Job: registry.Job{Namespace: "Shop", ID: "<shop>"}, Services: []string{"A", "c", "d", "e"}}})

	var got []string
	for from, isFirst := "", true; isFirst || from != ""; isFirst = false {
		page := getJSON[status.ServiceList](w, "services?limit=2&from="+from)
		for _, s := range page.Items {
			got = append(got, fmt.Sprint(s.Namespace, "/", s.Name, " ", s.State))
		}
		from = page.Next
	}
	if want := []string{"shop/a down", "shop/b healthy", "blog/c healthy", "shop/c down", "shop/d healthy", "shop/e down"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	wantText(t, w.get("/", http.StatusOK), "e has no healthy instance", "The job &lt;shop&gt; should run it")
	wantText(t, w.get("/services/shop/a", http.StatusOK), "The job &lt;shop&gt; should run it")
	for limit, want := range map[int]int{6: 6, 5: 3} {
		if tallies := status.Brief(w.Source).Clusters[0].Tallies(limit); len(tallies) != want {
			t.Errorf("a limit of %d gives the series of %v, want %d", limit, tallies, want)
		}
	}
}
