package peers

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

var seeds = flag.Int("seeds", 6, "how many random histories to simulate")

// racedSeeds is how many of them run under the race detector, which makes each six times slower.
const racedSeeds = 3

func TestEveryPeerEndsEqualToNomadAfterRandomFaults(t *testing.T) { simulate(t, 0, racedSeeds) }

func TestAtSizeEveryPeerEndsEqualToNomadAfterRandomFaults(t *testing.T) {
	simulate(t, racedSeeds, *seeds)
}

// The seed fixes what happens to the peers, and when. Their own jitter differs from run to run.
func simulate(t *testing.T, from, to int) {
	for seed := from; seed < to; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			running(t, 8, func(w *world) {
				random := rand.New(rand.NewPCG(uint64(seed), 0))
				for step := range 60 {
					w.randomStep(random, []string{"", fmt.Sprint("check ", step)}[random.IntN(2)], seed%3 == 2)
					time.Sleep([]time.Duration{0, time.Millisecond, 200 * time.Millisecond, time.Second, 4 * time.Second}[random.IntN(5)])
				}
				w.logf("-- all faults end")
				w.network.heal()
				w.setServersDown(false)
				for _, h := range w.hosts {
					h.registered = true
				}
				w.register()
				conditions := []func() error{w.isSettled, w.isCovered, w.serveTheUnchecked}
				for _, h := range w.hosts {
					conditions = append(conditions, w.allKnow(h.node, h.failingCheck()))
				}
				w.within(time.Minute, conditions...)
			})
		})
	}
}

func (w *world) randomStep(random *rand.Rand, check string, withRestores bool) {
	h := w.hosts[random.IntN(1+random.IntN(len(w.hosts)))] // More often a hub than not.
	switch random.IntN(16) {
	case 0, 1:
		if len(w.live()) > 1 {
			h.kill()
		}
	case 2, 3:
		if h.group == nil {
			h.start()
		}
	case 4:
		h.kill() // An update of the job.
		h.port++
		w.register()
		h.start()
	case 5:
		if h.group != nil {
			h.save()
		}
	case 6:
		w.logf("-- a partition")
		for _, other := range w.hosts {
			w.network.move(other.ip, random.IntN(2))
		}
	case 7:
		w.logf("-- all heals")
		w.network.heal()
		w.setServersDown(false)
	case 8:
		h.Infof("-- loses Nomad")
		h.agent.SetDown(true)
	case 9, 11:
		h.fail(check)
	case 10:
		if withRestores {
			w.restoreAfter(func() { w.set("web", 3) })
		}
	default:
		w.set(fmt.Sprint("svc-", random.IntN(4)), random.IntN(4))
	}
}

// restoreAfter takes a snapshot of Nomad, lets something happen, and restores the snapshot.
func (w *world) restoreAfter(meanwhile func()) {
	snapshot := w.nomad.Snapshot()
	meanwhile()
	time.Sleep(3 * time.Second)
	w.logf("-- a snapshot is restored")
	w.change(func() {
		w.rewound = true
		w.nomad.Restore(snapshot)
	})
}
