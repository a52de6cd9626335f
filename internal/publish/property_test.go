package publish_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/publish/publishtest"
)

// cluster is an owner with two servers, of which either may be dead (nil).
type cluster struct {
	owner   string
	servers [2]*member
	desired []string
}

func (c *cluster) living() []*member {
	return slices.DeleteFunc(slices.Clone(c.servers[:]), func(m *member) bool { return m == nil })
}

func (c *cluster) changeAtRandom(random *rand.Rand, names []string) {
	c.desired = nil
	for range random.IntN(8) {
		c.desired = append(c.desired, fmt.Sprintf("%s 10.0.0.%d", names[random.IntN(len(names))], random.IntN(6)))
	}
}

// unreliable delays requests so that they race, and while faulty loses some, or their replies.
func unreliable(seed uint64, faulty *atomic.Bool) func(*member, *publish.Options) {
	return func(m *member, _ *publish.Options) {
		random := rand.New(rand.NewPCG(seed, 0))
		m.around = func(request func() error) error {
			time.Sleep(time.Duration(random.Int64N(int64(200 * time.Millisecond))))
			fate := random.IntN(8)
			if faulty.Load() && fate == 0 {
				return errDown
			}
			err := request()
			if faulty.Load() && fate == 1 {
				return errDown
			}
			return err
		}
	}
}

func TestThreeOwnersConvergeToTheUnionOfTheLiving(t *testing.T) {
	var conflicts uint64
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			story(t, func(w *world) { conflicts += converge(w, rand.New(rand.NewPCG(seed, 1)), seed%10 == 0) })
		})
	}
	if conflicts == 0 {
		t.Error("no write ever lost a race")
	}
}

func converge(w *world, random *rand.Rand, waitADay bool) (conflicts uint64) {
	shared := []string{"a", "b", "c", "_s._tcp"}
	foreign := []string{"legacy." + origin + " A 192.0.2.1", "alias." + origin + " CNAME legacy." + origin}
	w.add(foreign...)
	var faulty atomic.Bool
	faulty.Store(true)
	clusters := []*cluster{{owner: "east"}, {owner: "west"}, {owner: "north"}}

	for round := range 80 {
		c, slot := clusters[random.IntN(3)], random.IntN(2)
		switch m, action := c.servers[slot], random.IntN(10); {
		case m == nil:
			c.servers[slot] = w.start(c.owner, unreliable(random.Uint64(), &faulty))
		case action < 3:
			conflicts += m.Status().Requests.Writes[publish.ResultConflict]
			m.down.Store(action > 0) // It crashes, or else it stops in good order.
			m.stop()
			c.servers[slot] = nil
		default:
			// All change at once, so that their writes race.
			for _, c := range clusters {
				c.changeAtRandom(random, slices.Concat(shared, []string{"legacy", "alias", "joined"}))
			}
		}
		for _, c := range clusters {
			for _, m := range c.living() {
				m.Update(listing(c.desired...))
			}
		}
		if round == 40 {
			foreign = append(foreign, "joined."+origin+" A 192.0.2.2")
			w.add(foreign[2])
		}
		time.Sleep([]time.Duration{0, 0, 0, 50 * time.Millisecond, time.Second, beat, expire}[random.IntN(7)])
	}

	// One owner must live to clean up, and at times another dies for good.
	if len(clusters[0].living()) == 0 {
		clusters[0].servers[0] = w.start("east").want(clusters[0].desired...)
	}
	if random.IntN(2) == 0 {
		for _, m := range clusters[1].living() {
			m.crash()
		}
		clusters[1].servers = [2]*member{}
	}
	faulty.Store(false)
	time.Sleep(expire + 10*beat)
	w.expectUnion(clusters, shared, false)
	if waitADay {
		time.Sleep(25 * time.Hour)
		w.expectUnion(clusters, shared, true)
	}

	w.expect("legacy."+origin, publishtest.ANY, "192.0.2.1")
	w.expect("alias."+origin, publishtest.ANY, "legacy."+origin)
	for _, record := range w.primary.Journal() {
		if record.Removed && slices.Contains(foreign, record.Name+" "+record.String()) {
			w.Errorf("%s lost %v", record.Name, record.Value)
		}
	}
	return conflicts
}

// expectUnion skips the names that no living owner serves, unless a day has passed.
func (w *world) expectUnion(clusters []*cluster, names []string, afterADay bool) {
	w.Helper()
	for _, name := range names {
		var want []string
		for _, c := range clusters {
			for _, line := range c.desired {
				value, ours := strings.CutPrefix(line, name+" ")
				if !ours || len(c.living()) == 0 {
					continue
				}
				if name[0] == '_' {
					target := strings.ReplaceAll(value, ".", "-") + ".nomad-addr." + origin
					w.expect(target, publish.A, value)
					value = "1 1 80 " + target
				}
				want = append(want, value)
			}
		}
		slices.Sort(want)
		if len(want) > 0 || afterADay {
			w.expect(name+"."+origin, publishtest.ANY, slices.Compact(want)...)
		}
	}
}
