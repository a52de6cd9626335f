package catalog

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// verdicts withholds the registrations at its addresses.
type verdicts map[string]registry.Withholding

func (verdicts) Track(registry.Key, registry.Registrations, bool) {}

func (v verdicts) Withheld(_ registry.Key, registration *registry.Registration) registry.Withholding {
	return v[registration.Address]
}

func TestADoubtWithholdsOnlyFromNamesThatHaveAnotherInstance(t *testing.T) {
	const doubted, sound, failing = "10.0.0.1", "10.0.0.2", "10.0.0.3"
	for _, size := range []int{1, 2 * fewInstances} {
		t.Run(fmt.Sprint(size, " of each"), func(t *testing.T) {
			health := verdicts{doubted: {Reason: "silent", Doubt: true}, failing: {Reason: "failing"}}
			log := &recorder{}
			store := NewStore(Inputs{Health: health, Hostnames: hostRecorder{log}, Log: log})
			for _, name := range []string{"db", "admin"} {
				source := serviceAt(name, slices.Repeat([]string{doubted, sound, failing}, size)...)
				store.put(altered(source, func(_ int, r *registry.Registration) {
					if r.Address != sound {
						r.Tags, r.Job, r.Datacenter = []string{"blue", "primary"}, "old", "dc2"
					}
				}))
			}
			expect := func(selector names.Selector, place Place, want string) {
				t.Helper()
				selector.Namespace = "default"
				var got []string
				if set := store.Snapshot().Find(&selector, place).Set; set != nil {
					for member := range set.Members.All {
						got = append(got, member.IP.String())
					}
				}
				if strings.Join(slices.Compact(got), " ") != want {
					t.Errorf("%+v in %+v gives %q, want %q", selector, place, got, want)
				}
			}
			expect(names.Selector{Service: "db"}, Place{}, sound)
			expect(names.Selector{Service: "db", Tag: "blue"}, Place{}, sound)
			expect(names.Selector{Service: "db", Tag: "primary"}, Place{}, doubted)
			expect(names.Selector{Group: names.ByJob, ID: "old"}, Place{}, doubted)
			expect(names.Selector{Service: "db"}, Place{Datacenter: "dc2"}, doubted)
			if !store.Snapshot().Has(names.Selector{Tag: "primary"}, Place{}) {
				t.Error("the ancestors of the tag's name are denied")
			}

			health[sound] = health[failing]
			store.Refresh([]registry.Key{{Namespace: "default", Service: "db"}})
			expect(names.Selector{Service: "db"}, Place{}, doubted)
			expect(names.Selector{Service: "db"}, Place{Datacenter: "dc2"}, doubted)
		})
	}
}
