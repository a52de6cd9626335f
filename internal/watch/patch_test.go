package watch

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const large = "default/large"

type instances = []registry.Registration

func addOne(held instances) instances {
	return append(held, registry.Registration{Address: "10.9.0.1", Port: 80})
}

func removeOne(held instances) instances { return held[1:] }

func moveOne(held instances) instances {
	held[0].Port++
	return held
}

// edit changes some of a service's instances in one write.
func (w *world) edit(name string, change func(instances) instances) {
	key := parseKey(name)
	w.change(func() { w.Set(key.Namespace, key.Service, change(slices.Clone(w.Services()[key]))...) })
}

func (w *world) editSilently(name string, change func(instances) instances) {
	w.SetStream(nomadtest.StreamLosesEvents)
	w.edit(name, change)
	w.SetStream(nomadtest.StreamWorks)
}

func withLargeService(t *testing.T, tell func(w *world)) {
	t.Helper()
	story(t, func(w *world) {
		w.set(large, largeService+2, "blue")
		w.startAndSettle()
		tell(w)
	})
}

func TestLargeServiceFollowsItsEventsAndIsReadOnceForThemAll(t *testing.T) {
	withLargeService(t, func(w *world) {
		w.expectCost("service", 0, func() {
			for _, change := range slices.Repeat([]func(instances) instances{removeOne, addOne, moveOne}, 4) {
				w.edit(large, change)
				w.expect(w.current)
				w.pass(2 * time.Second)
			}
		})
		if reads := w.cost(func() { w.pass(5 * time.Minute) })["service"]; reads != 1 {
			w.t.Errorf("it was read %d times afterwards, want once", reads)
		}
	})
}

func TestPatchCountsForTheIndexesThatPeersGoBy(t *testing.T) {
	withLargeService(t, func(w *world) {
		for range 2 { // After two changes the list rests.
			w.edit(large, moveOne)
			w.pass(time.Millisecond)
		}
		w.edit(large, addOne)
		w.expect(w.current)
		created := w.Services()[parseKey(large)][largeService+2].Created
		reaches := func(index *uint64) func() error {
			return func() error {
				if *index != created {
					return fmt.Errorf("the status is %+v after a write at %d", w.status, created)
				}
				return nil
			}
		}
		w.expect(reaches(&w.status.Newest))
		w.within(2*time.Second, reaches(&w.status.Complete))
	})
}

func TestEventLostAmongPatchesShowsWithinAMinute(t *testing.T) {
	story(t, func(w *world) {
		w.set(large, largeService+2)
		w.altersServices = true
		w.startAndSettle()
		w.editSilently(large, removeOne)
		w.edit(large, addOne)
		w.expect(w.has(large, largeService+3))
		w.within(time.Minute, w.current)
	})
}

func TestEventThatDoesNotTellEnoughBringsARead(t *testing.T) {
	for name, change := range map[string]func(w *world){
		"of a type that names the Raft message": func(w *world) {
			w.SetStream(nomadtest.StreamMislabels)
			w.edit(large, removeOne)
		},
		"that removes what has changed unseen": func(w *world) {
			w.editSilently(large, func(held instances) instances { return addOne(moveOne(held)) })
			w.edit(large, removeOne)
		},
		"that changes what came unseen": func(w *world) {
			w.editSilently(large, func(held instances) instances { return addOne(removeOne(held)) })
			w.edit(large, func(held instances) instances {
				held[len(held)-1].Port++
				return held
			})
		},
		"among too many": func(w *world) { w.set(large, largeService, "blue") },
	} {
		t.Run(name, func(t *testing.T) {
			withLargeService(t, func(w *world) {
				change(w)
				w.expect(w.current)
			})
		})
	}
}

func TestPatchPassesNeitherTheFilterNorTheLimitOnTags(t *testing.T) {
	for name, c := range map[string]struct {
		filter string
		tags   []string
	}{
		"filter": {filter: `"blue" in Tags`, tags: []string{"green"}},
		"tags":   {tags: slices.Repeat([]string{strings.Repeat("x", 1000)}, 100)},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, func(w *world) {
				w.set(large, largeService, "blue")
				w.selection.Filter = c.filter
				w.startAndSettle()
				w.expectCost("events", 0, func() {
					w.edit(large, func(held instances) instances { return append(held, registry.Registration{Tags: c.tags}) })
					w.pass(time.Second)
				})
				w.expect(w.has(large, largeService))
			})
		})
	}
}

func TestServerThatIsBehindAPatchIsNotBelieved(t *testing.T) {
	withLargeService(t, func(w *world) {
		w.edit(large, removeOne)
		w.pass(5 * time.Second)
		w.agent.Lag(w.Snapshot(), true)
		w.edit(large, addOne)
		w.pass(time.Minute)
		w.expect(w.current)
	})
}
