package publish_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/publish/publishtest"
)

var jobShare = memory.Limit(256 << 20).Share(memory.Publish)

func withMemory(bytes int) func(*member, *publish.Options) {
	return func(_ *member, o *publish.Options) { o.Memory = bytes }
}

func heapInUse() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// heapOf stops a server, and returns how much of the heap goes with it.
func heapOf(m *member) int {
	m.pause()
	m.log = nil
	m.Update(listing())
	before := heapInUse()
	m.Publisher = nil
	return before - heapInUse()
}

// padded adds records to each whole read, without holding them.
type padded struct {
	publish.Provider
	records int
	format  string
	value   publish.Value
}

type paddingReceiver struct {
	publish.Receiver
	padded
}

func (p padded) Read(ctx context.Context, query publish.Query, to publish.Receiver) error {
	return p.Provider.Read(ctx, query, paddingReceiver{to, p})
}

func (p paddingReceiver) Begin(scope publish.Scope) {
	p.Receiver.Begin(scope)
	for i := 0; scope == publish.Whole && i < p.records; i++ {
		p.Receive(publish.Record{Name: fmt.Sprintf(p.format, i) + "." + origin, Value: p.value})
	}
}

func TestAtSizeLargeZoneTakesNoMemory(t *testing.T) {
	for what, padding := range map[string]padded{
		"of hosts":           {records: 700_000, format: "host-%d", value: publish.Value{Type: publish.A, Data: "192.0.2.1"}},
		"of another's names": {records: 50_000, format: "host-%d._name._nomad", value: publish.Value{Type: publish.TXT, Data: `"v=1" "owner=west" "ttl=30" "a=10.1.0.1"`}},
	} {
		t.Run(what, func(t *testing.T) {
			story(t, func(w *world) {
				east := w.start("east", withMemory(jobShare), func(m *member, _ *publish.Options) {
					padding.Provider = m.client
					m.client = padding
				}).want("www 10.0.0.1")
				w.expect(www, publish.A, "10.0.0.1")
				if bytes := heapOf(east); bytes > 512<<10 {
					w.Errorf("it holds %d bytes", bytes)
				}
			})
		})
	}
}

func TestNameThatWasSkippedIsReadBeforeItIsWritten(t *testing.T) {
	story(t, func(w *world) {
		w.primary.Add("legacy."+origin+" A 192.0.2.1", "child."+origin+" NS ns."+origin)
		east := w.start("east").want("www 10.0.0.1").want("legacy 10.0.0.1", "in.child 10.0.0.1")
		w.expectStatus(east, "published=0 foreign=2")
		w.expect("in.child."+origin, publishtest.ANY)
	})
}

func TestAtSizeMemoryIsCountedAsItIsUsed(t *testing.T) {
	for what, row := range map[string]struct {
		format string
		// least is how many names must fit.
		least int
	}{
		"names":         {"shop/s%[1]d:name-%[1]d 10.0.0.1", 4000},
		"deep names":    {"shop/s:a.b.c.d.e.f.name-%d 10.0.0.1", 1600},
		"SRV names":     {"shop/s:_s%d._tcp 2001:db8::1", 3200},
		"rejected tags": {"shop/s%[1]d:name-%[1]d 127.0.0.1", 0},
	} {
		t.Run(what, func(t *testing.T) {
			story(t, func(w *world) {
				east := w.start("east", allowAll, withMemory(jobShare)).tell(listing(numbered(row.format, 20_000)...))
				w.expectStatus(east, "rejected=shop/*: Out of memory for publish")
				published := east.Status().Counts[publish.Published]
				bytes := heapOf(east)
				w.Logf("%d names in %d KiB", published, bytes>>10)
				if published < row.least || bytes > jobShare || bytes < jobShare/8 {
					w.Errorf("want at least %d names in at most %d KiB", row.least, jobShare>>10)
				}
			})
		})
	}
}

func TestAtSizeTenantPastItsShareKeepsItsNamesAndHurtsNobody(t *testing.T) {
	story(t, func(w *world) {
		flood := numbered("shop/bulk:n%d 10.0.1.1", 2000)
		east := w.start("east", allowAll, withMemory(1<<20)).want("shop/cart:cart 10.0.1.1")
		east.want(slices.Concat(flood, []string{"shop/cart:cart 10.0.1.1"})...)
		lines := slices.Concat(flood, []string{"shop/cart:cart 10.0.1.2", "www 10.0.0.1"})
		east.want(lines...)
		w.expect(www, publish.A, "10.0.0.1")
		w.expect("cart."+origin, publish.A, "10.0.1.2")
		w.expect("n2000."+origin, publish.A)
		w.expectStatus(east, "raise the job's variable memory")

		// A restart with less memory removes nothing that is still asked for.
		east.stop()
		east = w.start("east", allowAll, withMemory(1<<19)).want(lines...)
		time.Sleep(10 * beat)
		for _, record := range w.primary.Journal() {
			if record.Removed && record.Type == publish.A && record.Name != "cart."+origin {
				w.Fatalf("%s lost %v", record.Name, record.Value)
			}
		}

		east.want("www 10.0.0.1")
		time.Sleep(10 * beat)
		w.expectStatus(east, "published=1\n")
		for _, name := range numbered("n%d."+origin, 2000) {
			w.expect(name, publish.A)
		}
	})
}

func TestFullTenantKeepsNoDeadAddressOfAnother(t *testing.T) {
	story(t, func(w *world) {
		w.start("east", allowAll).want("www 10.0.0.1").stop()
		east := w.start("east", allowAll, withMemory(1<<18)).want(numbered("shop/bulk:n%d 10.0.1.1", 300)...)
		time.Sleep(beat)
		w.expectStatus(east, "Out of memory")
		w.expect(www, publish.A)
	})
}

func TestTooManyOwnersAreRefused(t *testing.T) {
	story(t, func(w *world) {
		w.primary.Add(numbered("o%d._owner._nomad."+origin+` TXT "v=1" "beat=1" "interval_ms=60000"`, 2000)...)
		w.expectStatus(w.start("east").want("www 10.0.0.1"), "error=the zone's owners take more than the limit")
	})
}
