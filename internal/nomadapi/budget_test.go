package nomadapi

import (
	"fmt"
	"io"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// repeating replies with the head, count parts and the tail, holding none of it in memory.
func repeating(head string, count int, part func(i int) string, tail string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Nomad-Index", "7")
		_, err := io.WriteString(w, head)
		for i := 0; i < count && err == nil; i++ {
			_, err = io.WriteString(w, part(i))
		}
		_, _ = io.WriteString(w, tail)
	})
}

func instanceRow(i int) string {
	return fmt.Sprintf(`{"ID":"_nomad-task-%036d-group-web-web-http","AllocID":"%036[1]d","ServiceName":"web","Namespace":"default",`+
		`"NodeID":"%036[1]d","Address":"10.0.0.%[1]d"},`, i)
}

const lastRow = `{"ID":"z","ServiceName":"web","Namespace":"default"}]`

func TestHugeStringsAreNeverHeldInMemory(t *testing.T) {
	chunk := strings.Repeat("x", 64<<10)
	requests := map[string]struct {
		head, tail string
		send       func(t *testing.T, client *Client) error
	}{
		"a tag in a list": {`[{"Namespace":"a","Services":[{"ServiceName":"web","Tags":["`, `"]}]}]`, list},
		"a tag of an instance": {`[{"ServiceName":"web","Namespace":"default","Tags":["`, `"]}]`, func(t *testing.T, c *Client) error {
			_, _, err := c.Get(t.Context(), web, "", Read{})
			return err
		}},
		"a tag in an event": {`{"Events":[{"Payload":{"Service":{"Namespace":"a","Tags":["`, `"]}}}]}`, func(t *testing.T, c *Client) error {
			if accepted, err := c.AcceptsStream(t.Context(), "a"); !accepted {
				return fmt.Errorf("no frame came: %w", err)
			}
			return nil
		}},
		"a check's output": {`{"c":{"Output":"`, `"}}`, func(t *testing.T, c *Client) error {
			_, err := c.Checks(t.Context(), "a", "a1")
			return err
		}},
		"a node's attribute": {`[{"ID":"n","Drivers":{"a":"`, `"}}]`, func(t *testing.T, c *Client) error {
			_, _, err := c.Nodes(t.Context(), Read{})
			return err
		}},
	}
	for name, request := range requests {
		synctest.Test(t, func(t *testing.T) {
			const size = 34 << 20
			client := answeredBy(t, repeating(request.head, size/len(chunk), func(int) string { return chunk }, request.tail), Connection{})
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			err := request.send(t, client)
			runtime.ReadMemStats(&after)
			if allocated := after.TotalAlloc - before.TotalAlloc; err != nil || allocated > size/8 {
				t.Errorf("%s: got %v, with %d KiB allocated", name, err, allocated>>10)
			}
		})
	}
}

func TestServiceIsReadUpToTheLimit(t *testing.T) {
	for instances, want := range map[int]Fault{30_000: "", 80_000: TooLarge} {
		synctest.Test(t, func(t *testing.T) {
			client := answeredBy(t, repeating("[", instances-1, instanceRow, lastRow), Connection{})
			got, _, err := client.Get(t.Context(), web, "", Read{})
			if FaultOf(err) != want || err == nil && len(got) != instances || err != nil && !strings.Contains(err.Error(), "8 MiB") {
				t.Errorf("%d instances: got %d, %v", instances, len(got), err)
			}
		})
	}
}

func TestTooManyNamesCostOnlyTheirNamespace(t *testing.T) {
	name := func(i int) string { return fmt.Sprintf(`{"ServiceName":"%0250d"},`, i) }
	reply := repeating(`[{"Namespace":"loud","Services":[`, 40_000, name, `{}]},{"Namespace":"default","Services":[{"ServiceName":"web"}]}]`)
	synctest.Test(t, func(t *testing.T) {
		client := answeredBy(t, reply, Connection{})
		listing, meta, err := client.List(t.Context(), AllNamespaces, registry.Selection{}, Read{})
		if loud := len(listing["loud"]); err != nil || !listing.Has(web) || !slices.Equal(meta.Cut, []string{"loud"}) || loud == 0 || loud > 30_000 {
			t.Errorf("with all namespaces: got %d names, %q cut, %v", loud, meta.Cut, err)
		}
		listing, meta, err = client.List(t.Context(), AllNamespaces, registry.Selection{Namespaces: []string{"default"}}, Read{})
		if err != nil || !listing.Has(web) || len(listing) != 2 || meta.Cut != nil {
			t.Errorf("with one: got %v, %v", listing, err)
		}
	})
}

func TestOnlyOneLargeReplyIsReadAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rows = 5000
		var stalled atomic.Int64
		large := repeating("[", rows, func(i int) string {
			if i == rows-1 {
				stalled.Add(1)
				time.Sleep(time.Second)
			}
			return instanceRow(i)
		}, lastRow)
		client := answeredBy(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/v1/services" {
				repeating("[", 0, nil, "]").ServeHTTP(w, r)
				return
			}
			large.ServeHTTP(w, r)
		}), Connection{})
		var requests sync.WaitGroup
		for range 4 {
			requests.Go(func() {
				if got, _, err := client.Get(t.Context(), web, "", Read{}); len(got) != rows+1 {
					t.Errorf("got %d instances, %v", len(got), err)
				}
			})
		}
		synctest.Wait()
		start := time.Now()
		if err := list(t, client); err != nil || time.Since(start) > 0 || stalled.Load() != 1 {
			t.Errorf("a small reply gave %v after %v, while %d large ones were read", err, time.Since(start), stalled.Load())
		}
		requests.Wait()
	})
}

func TestALongReplyHasTimeForAsLongAsItMoves(t *testing.T) {
	const rows = 10_000
	for pause, want := range map[time.Duration]Fault{time.Second: "", 2 * time.Second: Timeout} {
		synctest.Test(t, func(t *testing.T) {
			client := answeredBy(t, repeating("[", rows, func(i int) string {
				if i%1000 == 999 { // About a fifth of progressStep.
					time.Sleep(pause)
				}
				return instanceRow(i)
			}, lastRow), Connection{})
			var both sync.WaitGroup // One waits for its turn.
			for range 2 {
				both.Go(func() {
					if _, _, err := client.Get(t.Context(), web, "", Read{}); FaultOf(err) != want {
						t.Errorf("with pauses of %s: got %v, want %q", pause, err, want)
					}
				})
			}
			both.Wait()
			time.Sleep(time.Minute) // For the handlers that are still asleep.
		})
	}
}
