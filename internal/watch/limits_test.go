package watch

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func TestHugeTagsHurtOnlyTheirTenant(t *testing.T) {
	story(t, func(w *world) {
		var many []string
		for i := range 100 {
			many = append(many, fmt.Sprint(i, strings.Repeat("x", 1000)))
		}
		w.Set("loud", "many", registry.Registration{Tags: many})
		w.Set("loud", "long", registry.Registration{Tags: []string{strings.Repeat("x", 1<<20), "blue"}})
		w.Set("loud", strings.Repeat("n", 10_000), registry.Registration{})
		w.altersServices = true
		w.start()
		w.within(5*time.Second, w.has("loud/long", 1))
		w.pass(5 * time.Second)
		w.expect(w.has("default/web", 2))
		w.expect(func() error {
			tags, many := w.delivered[parseKey("loud/long")].Registrations.At(0).Tags, w.delivered[parseKey("loud/many")]
			if !slices.Equal(tags, []string{"blue"}) || !many.Unread || w.status.Age() > 0 {
				return fmt.Errorf("long has %d tags, many is %+v, the status %+v", len(tags), many, w.status)
			}
			return nil
		})
		w.expectLog(`Cannot read the service "many"`, "Loaded")
	})
}

func TestFrameWithTooManyServicesBringsAResync(t *testing.T) {
	story(t, func(w *world) {
		frames := make(chan string)
		w.agent.Intercept(nomadtest.Under("/v1/event/stream", http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			for frame := "{}"; r.Context().Err() == nil; {
				_, _ = fmt.Fprintln(out, frame)
				_ = http.NewResponseController(out).Flush()
				select {
				case frame = <-frames:
				case <-r.Context().Done():
				}
			}
		})))
		w.selection.Namespaces = []string{"default"}
		w.startAndSettle()
		w.set("default/web", 5)
		w.pass(time.Millisecond)

		const event = `{"Payload":{"Service":{"Namespace":%q,"ServiceName":%q}}}`
		var events []string
		for i := range 10_000 {
			events = append(events, fmt.Sprintf(event, "other", fmt.Sprint("svc-", i)))
		}
		events = append(events, fmt.Sprintf(event, "default", "web"))
		frames <- fmt.Sprintf(`{"Events":[%s],"Index":%d}`, strings.Join(events, ","), w.status.Index)
		w.expect(w.has("default/web", 5))
	})
}

func TestLargeListsAreReadLessOften(t *testing.T) {
	story(t, func(w *world) {
		w.selection.Namespaces = []string{"default"}
		w.Set("other", "big", registry.Registration{Tags: []string{strings.Repeat("x", 4*bytesPerGap)}})
		w.startAndSettle()
		w.expectCost("list", 6, func() { w.keepChangingWeb(40, 500*time.Millisecond) })
		w.expect(w.current)
	})
}

func TestStartWithoutALeaderTriesAStaleReadWhateverTheError(t *testing.T) {
	for _, message := range []string{"Server error authenticating request", "rpc error: failed to get conn: connection refused"} {
		t.Run(message, func(t *testing.T) {
			story(t, func(w *world) {
				w.SetLeader(false)
				var staleReads atomic.Int64
				w.agent.Intercept(func(r *http.Request) http.Handler {
					// Two servers of three are dead.
					if r.URL.Query().Has("stale") && staleReads.Add(1)%3 == 0 {
						return nil
					}
					return nomadtest.Fail(http.StatusInternalServerError, message)
				})
				w.start()
				w.within(10*time.Second, w.has("default/web", 2))
			})
		})
	}
}

func TestIdentityForAnotherRegionIsNamedAsTheCause(t *testing.T) {
	for region, advice := range map[string]string{"eu": "an ACL token that is valid in its region", "us": "has not expired"} {
		t.Run(region, func(t *testing.T) {
			story(t, func(w *world) {
				w.connection.Token, w.connection.TaskRegion, w.connection.Region = "head.claims.signature", "us", region
				w.agent.Intercept(nomadtest.Under("/", nomadtest.Fail(http.StatusInternalServerError, "Server error authenticating request")))
				w.start()
				w.pass(time.Minute)
				w.expectLog(advice)
			})
		})
	}
}

func TestCompleteWaitsForEveryChangeAndNewestDoesNot(t *testing.T) {
	running(t, func(w *world) {
		indexes := func(complete, newest uint64) func() error {
			return func() error {
				if w.status.Complete != complete || w.status.Newest != newest {
					return fmt.Errorf("the status is %+v, want it complete to %d with the newest at %d", w.status, complete, newest)
				}
				return nil
			}
		}
		first, snapshot := w.status.Index, w.Snapshot()
		w.expect(indexes(first, first))
		var slow atomic.Bool
		slow.Store(true)
		w.agent.Intercept(func(r *http.Request) http.Handler {
			if r.URL.Path == "/v1/service/web" && slow.Load() {
				time.Sleep(4 * time.Second)
			}
			return nil
		})
		w.set("default/web", 5)
		w.set("default/db", 5)
		w.pass(3 * time.Second)
		last := w.status.Index
		w.expect(indexes(first, last))
		slow.Store(false)
		w.within(2*time.Second, indexes(last, last))

		w.change(func() { w.Restore(snapshot) })
		w.within(time.Minute, indexes(first, first))
	})
}
