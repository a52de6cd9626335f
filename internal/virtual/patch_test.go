package virtual

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// steps drives a writer by hand, through the changes of the service db.
type steps struct {
	*world
	*writer
	db registry.Service
}

func newSteps(t testing.TB, instances []registry.Registration) *steps {
	s := &steps{world: newWorld(t, ""), db: registry.Service{Key: partsOf("db").Key, Registrations: registry.RegistrationsOf(instances...)}}
	s.writer, _ = newRouter(Options{
		Range: testRange, Node: thisNode, Live: s.live, Log: s.world, ObserveWrite: func(WriteKind, time.Duration, error) {},
	}, &fakeKernel{rules: newRules()}).takeOver()
	s.change(nil, nil)
	return s
}

func (s *steps) change(set []registry.Registration, removed []string) {
	s.db.Registrations = s.db.Registrations.Patch(set, removed)
	s.register(s.db)
	s.step(s.live.Current(), map[registry.Key]bool{s.db.Key: true})
}

func instanceWithID(id, address int, words string) registry.Registration {
	r := instance(fmt.Sprintf("10.0.%d.%d:80 alloc=%08d %s", address/250, 1+address%250, id, words))
	r.ID = fmt.Sprintf("%05d", id)
	return r
}

func sortedSlots(all routes) (sorted routes) {
	for _, r := range all {
		sorted = append(sorted, route{r.port, slices.SortedFunc(slices.Values(r.slots), func(a, b target) int { return a.endpoint().Compare(b.endpoint()) })})
	}
	return sorted
}

func TestAPatchedPlanIsWhatPlanningAnewGives(t *testing.T) {
	const ids = 300
	// With so many routes, each has room for about as many instances as there are.
	var manyPorts strings.Builder
	for number := range widest.slots / (ids * 4 / 5) {
		fmt.Fprint(&manyPorts, " dns.port=", 1+number)
	}
	for _, ports := range []string{"", " dns.port=53/udp dns.port=53", manyPorts.String()} {
		random := rand.New(rand.NewPCG(1, 2))
		next := func(id int) registry.Registration {
			return instanceWithID(id, random.IntN(4*ids), []string{fmt.Sprint("own-", id), "blue", "green"}[(random.IntN(11)+4)/5]+ports)
		}
		instances := make([]registry.Registration, ids)
		for id := range instances {
			instances[id] = next(id)
		}
		s, patched, odd := newSteps(t, instances), 0, fmt.Sprintf("%05d", ids)
		for step := range 60 {
			set, removed := []registry.Registration{next(random.IntN(ids))}, []string{fmt.Sprintf("%05d", random.IntN(ids)), odd}
			if step%3 == 0 { // One that is not like the others comes, and leaves with the next step.
				other := []string{"dns.weight=2", "dns.priority=0", "dns.port=9999", "dns.port=x", "local", "alloc=00000001", "", "", "", ""}
				kind := step / 3 % len(other)
				r := instanceWithID(ids, 4*ids, "blue "+other[kind]+ports)
				r.Port, r.Address = 81, append(slices.Repeat([]string{r.Address}, 6), "127.0.0.1", "fd00::1", "169.254.0.1", "db.example.test")[kind]
				set = append(set, r)
			}
			before := s.wanted.uniforms[called("db")]
			if s.change(set[random.IntN(2):], removed[random.IntN(2):]); before != nil && before == s.wanted.uniforms[called("db")] {
				patched++
			}

			tags := s.live.Current().VirtualTags(s.db.Key)
			expect(t, "names of tags", len(s.wanted.namesUnder(called("db")+"/")), len(tags))
			for _, tag := range []string{"", "blue", "green", tags[random.IntN(len(tags))]} {
				parts := view.VirtualName{Key: s.db.Key, Tag: tag}
				got, service := s.wanted.claimant(nameOf(parts)).plan, s.live.Current().Service(parts)
				service.Reachable = knownSidePorts{nameOf(parts): s.wanted.sidePorts[nameOf(parts)]}.without(nameOf(parts), service.Reachable)
				want, _ := s.planner().plan(service, got.routes, widest)
				if got.clusters != want.clusters || !sortedSlots(got.routes).equal(sortedSlots(want.routes)) {
					t.Fatalf("%.20q, step %d, tag %q:\ngot  %.2000s\nwant %.2000s", ports, step, tag, shares(got.routes), shares(want.routes))
				}
			}
		}
		if patched < 20 {
			t.Errorf("%.20q: only %d changes were patches", ports, patched)
		}
	}
}

// blueAndGreen has every other instance in each colour, and a tag of its own on each.
func blueAndGreen(t *testing.T) (*steps, []registry.Registration) {
	instances := make([]registry.Registration, 4*manyMembers)
	for id := range instances {
		instances[id] = instanceWithID(id, id, fmt.Sprint([]string{"blue", "green"}[id%2], " own-", id))
	}
	return newSteps(t, instances), instances
}

func TestATagIsPatchedAfterAChangeToAnother(t *testing.T) {
	s, instances := blueAndGreen(t)
	blue := called("blue.db")
	before := s.wanted.uniforms[blue]
	s.change(nil, []string{instances[1].ID})
	s.change(nil, []string{instances[3].ID})
	runtime.GC() // The build that blue was planned from is gone.
	s.change(nil, []string{instances[0].ID})
	expect(t, "patched", before != nil && before == s.wanted.uniforms[blue], true)
	expect(t, "slots", s.wanted.claimant(blue).plan.routes.countSlots(), len(instances)/2-1)
}

func TestANewTagGetsItsNameAsOneLeavesThatHadNone(t *testing.T) {
	s, instances := blueAndGreen(t)
	s.wanted.remove(called("own-0.db"), time.Now()) // As if there had been no room for it.
	s.change([]registry.Registration{instanceWithID(999, 999, "own-999")}, []string{instances[0].ID})
	expect(t, "has a name", s.wanted.claimant(called("own-999.db")) != nil, true)
}

// BenchmarkOneChangedInstance includes the store's part, and leaves out the kernel's.
func BenchmarkOneChangedInstance(b *testing.B) {
	for _, size := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			instances := make([]registry.Registration, size)
			for id := range instances {
				instances[id] = instanceWithID(id, id, "http")
			}
			s := newSteps(b, instances)
			for n := 0; b.Loop(); n++ {
				if one := instances[n/2*37%size:][:1]; n%2 == 0 {
					s.change(nil, []string{one[0].ID})
				} else {
					s.change(one, nil)
				}
			}
		})
	}
}
