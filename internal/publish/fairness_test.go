package publish_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
)

func away(latency time.Duration) func(*member, *publish.Options) {
	return func(m *member, _ *publish.Options) { m.latency = latency }
}

func TestAtSizeFloodOfNamesStarvesNoChangeAndNoBeat(t *testing.T) {
	for what, row := range map[string]struct {
		flood, denied string
		latency       time.Duration
	}{
		"refused names":              {"no%d 10.0.1.1", "no*", 30 * time.Millisecond},
		"another tenant's refused":   {"shop/bulk:no%d 10.0.1.1", "no*", 30 * time.Millisecond},
		"new names, at a slow place": {"n%d 10.0.1.1", "", 3 * time.Second},
	} {
		t.Run(what, func(t *testing.T) {
			story(t, func(w *world) {
				w.primary.Deny(row.denied)
				flood := numbered(row.flood, 1500)
				east := w.start("east", allowAll, away(row.latency)).want("www 10.0.0.1")
				time.Sleep(10 * row.latency)
				standby := w.start("east", allowAll)
				for _, address := range numbered("10.0.0.%d", 8) {
					east.want(slices.Concat(flood, []string{"www " + address})...)
					time.Sleep(12 * row.latency)
					w.expect(www, publish.A, address)
				}
				time.Sleep(10 * beat)
				if row.denied != "" {
					w.expectStatus(east, "published=1 refused=1500")
				}
				if standby.logged("as the writer") > 0 {
					w.Error("the writer missed its beats")
				}

				w.primary.Deny("")
				time.Sleep(3 * beat)
				w.expectStatus(east, "published=1501\n")
			})
		})
	}
}

func TestNewNameOvertakesRefusedOnes(t *testing.T) {
	story(t, func(w *world) {
		w.primary.Deny("no*")
		flood := numbered("no%d 10.0.1.1", 1500)
		east := w.start("east", away(30*time.Millisecond)).want(flood...)
		time.Sleep(10 * time.Second)
		east.want(append(flood, "www 10.0.0.1")...)
		w.expect(www, publish.A, "10.0.0.1")
	})
}

func TestNameIsNotCalledPublishedWhileItsChangeWaits(t *testing.T) {
	for what, fault := range map[string]func(*world, *member){
		"the primary is down":      func(_ *world, m *member) { m.down.Store(true) },
		"the primary is read-only": func(_ *world, m *member) { m.readOnly.Store(true) },
		"the name is refused":      func(w *world, _ *member) { w.primary.Deny(www) },
	} {
		t.Run(what, func(t *testing.T) {
			story(t, func(w *world) {
				east, standby := w.start("east").want("www 10.0.0.1"), w.start("east").want("www 10.0.0.1")
				fault(w, east)
				fault(w, standby)
				east.want("www 10.0.0.2")
				standby.want("www 10.0.0.2")
				for range 30 {
					for _, m := range []*member{east, standby} {
						if status := strings.Join(m.Status().Lines(), "\n"); !strings.Contains(status, "published=0") {
							w.Fatalf("the status is:\n%s", status)
						}
					}
					time.Sleep(beat / 3)
				}
			})
		})
	}
}
