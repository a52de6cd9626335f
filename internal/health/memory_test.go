package health

import (
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func openAccount(t *testing.T, bytes int) *memory.Account {
	t.Helper()
	account := memory.Open(memory.Health, bytes, &world{})
	t.Cleanup(account.Close)
	return account
}

func usage() memory.Usage { return memory.Report()[0] }

func failingVerdict(key registry.Key, reg registry.Registration) registry.Verdict {
	return registry.Verdict{
		Service: registry.Key{Namespace: strings.Clone(key.Namespace), Service: strings.Clone(key.Service)},
		ID:      strings.Clone(reg.ID), Created: reg.Created, Reason: strings.Clone(reasonFailing),
	}
}

func TestTheAccountIsWhatTheHeapHolds(t *testing.T) {
	for _, role := range []string{"alone", "follower", "follower of failures"} {
		t.Run(role, func(t *testing.T) {
			services, before := largeRegistry(10_000), liveHeap()
			m := loaded(Options{Interval: interval, Rate: 50, Shared: role != "alone", Memory: openAccount(t, 1<<30)}, services)
			for onNode := range slices.Chunk(services, 50) {
				report := registry.Report{Node: onNode[0].Registrations.At(0).Node}
				for _, s := range onNode {
					report.Verdicts = append(report.Verdicts, failingVerdict(s.Key, *s.Registrations.At(0)))
				}
				if role == "follower of failures" {
					m.Receive(report)
				}
			}
			m.changed = nil
			if ratio := float64(usage().Used) / (liveHeap() - before); ratio < 0.9 || ratio > 1.3 {
				t.Errorf("the account has %.2f times what the heap holds", ratio)
			}
			runtime.KeepAlive(m)
			runtime.KeepAlive(services)
		})
	}
}

func TestPastItsShareOnlyTheLargeTenantGoesUnchecked(t *testing.T) {
	for _, role := range []string{"polls", "follows"} {
		t.Run(role, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const share = 64 << 10
				w := newWorld(t, Options{Rate: 1000, Shared: role == "follows", Memory: openAccount(t, share)}, nil)
				large, many := registry.Key{Namespace: "large", Service: "web"}, w.fleet("many", 1000, failing)
				report := func(key registry.Key, regs ...registry.Registration) {
					for _, reg := range regs {
						if role == "follows" {
							w.Receive(registry.Report{Node: reg.Node, Verdicts: []registry.Verdict{failingVerdict(key, reg)}})
						}
					}
				}
				w.Track(large, registry.RegistrationsOf(many...), true)
				report(large, many...)
				w.set("a", failing)
				w.load(web("a"))
				report(serviceKey("web"), web("a"))
				w.after(time.Minute, web("a"), "served withheld")
				if got := usage(); got.Used > share || !got.Exhausted || w.Withheld(large, &many[999]).Reason != "" {
					t.Errorf("got %+v and %+v", got, w.Withheld(large, &many[999]))
				}

				w.Track(large, registry.RegistrationsOf(many[999:]...), true)
				for _, reg := range many {
					w.Receive(registry.Report{Node: reg.Node})
				}
				report(large, many[999])
				time.Sleep(5 * time.Minute)
				if got := usage(); got.Exhausted || w.Withheld(large, &many[999]).Reason == "" {
					t.Errorf("with room again, got %+v and %+v", got, w.Withheld(large, &many[999]))
				}

				w.Track(large, registry.Registrations{}, true)
				w.load()
				w.Receive(registry.Report{Node: many[999].Node})
				w.Receive(registry.Report{Node: web("a").Node})
				time.Sleep(time.Minute)
				if got := usage(); got.Used != 0 {
					t.Errorf("%d bytes are left", got.Used)
				}
			})
		})
	}
}

func TestAnAwaitedInstanceIsServedIfItsNodeIsTakenOverWithNoRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, Options{Rate: 1000, Shared: true, Memory: openAccount(t, 64<<10)}, nil)
		w.SetConnected(true)
		w.register("web", web("a"))
		w.after(moment, web("a"), "withheld")
		w.opts.Memory.SetLimit(0)
		w.Cover(func(string) bool { return true }, nil)
		w.after(time.Minute, web("a"), "withheld served")
	})
}
