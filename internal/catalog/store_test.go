package catalog

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// recorder is the inputs and the log of a store under test.
type recorder struct {
	lines, hosts, tracked []string
	failing               string
	cold                  bool
}

type hostRecorder struct{ *recorder }

func (r *recorder) Track(_ registry.Key, registrations registry.Registrations, cold bool) {
	r.tracked, r.cold = nil, cold
	for registration := range registrations.All {
		r.tracked = append(r.tracked, registration.Address)
	}
}

func (r *recorder) Withheld(_ registry.Key, registration *registry.Registration) registry.Withholding {
	if registration.Address == r.failing {
		return registry.Withholding{Reason: "failing"}
	}
	return registry.Withholding{}
}
func (r hostRecorder) Track(_ registry.Key, hosts []string) { r.hosts = hosts }
func (hostRecorder) Lookup(string, string) hostnames.Result { return hostnames.Result{} }
func (r *recorder) Infof(format string, args ...any)        { r.Warningf(format, args...) }
func (r *recorder) Errorf(format string, args ...any)       { r.Warningf(format, args...) }
func (r *recorder) Warningf(format string, args ...any) {
	r.lines = append(r.lines, fmt.Sprintf(format, args...))
}

func newTestStore() (*Store, *recorder) {
	r := &recorder{}
	return NewStore(Inputs{Health: r, Hostnames: hostRecorder{r}, Zones: names.Zones{names.NewZone("nomad.", "")}, Log: r}), r
}

func serviceAt(name string, addresses ...string) registry.Service {
	var list []registry.Registration
	for _, address := range addresses {
		list = append(list, registry.Registration{
			Address: address, Port: 80, Job: "job", Alloc: "alloc-" + address, Datacenter: "dc1", Tags: []string{"blue"},
		})
	}
	return registry.Service{Key: registry.Key{Namespace: "default", Service: name}, Registrations: registry.RegistrationsOf(list...)}
}

func altered(source registry.Service, alter func(int, *registry.Registration)) registry.Service {
	list := source.Registrations.Slice()
	for i := range list {
		alter(i, &list[i])
	}
	source.Registrations = source.Registrations.Replace(list)
	return source
}

func (s *Store) put(services ...registry.Service) {
	s.Update(registry.Update{Services: services}, false)
}

func TestABadRegistrationIsCountedLoggedOnceAndKeptFromTheInputs(t *testing.T) {
	store, seen := newTestStore()
	for _, last := range []string{"10.0.0.2", "10.0.0.3"} {
		store.put(serviceAt("web", "10.0.0.1", "bad\naddress", "DB.example.", "db.example", "db.service.nomad", last))
	}
	if want := (Counts{Services: 1, Instances: [states]int{Served: 5, Skipped: 1}}); store.Snapshot().Counts != want {
		t.Errorf("counts %+v", store.Snapshot().Counts)
	}
	if len(seen.lines) != 1 || !strings.Contains(seen.lines[0], `"bad\naddress"`) {
		t.Errorf("log %q", seen.lines)
	}
	if !slices.Equal(seen.hosts, []string{"db.example."}) || len(seen.tracked) != 5 || slices.Contains(seen.tracked, "bad\naddress") {
		t.Errorf("hosts %q, polled %q", seen.hosts, seen.tracked)
	}
}

func TestAChangeLeavesOldSnapshotsAndOtherServicesAlone(t *testing.T) {
	store, _ := newTestStore()
	store.put(serviceAt("web", "10.0.0.1"), serviceAt("db", "10.0.0.1"))
	before := store.Snapshot()
	store.put(serviceAt("web"), serviceAt("new", "10.0.0.2"))

	job := &names.Selector{Group: names.ByJob, Namespace: "default", ID: "job"}
	if old, now := before.Find(job, Place{}).Set, store.Snapshot().Find(job, Place{}).Set; old.V4().Len() != 1 || now.V4().Len() != 2 {
		t.Errorf("the job had %d addresses and has %d", old.V4().Len(), now.V4().Len())
	}
	if db := (registry.Key{Namespace: "default", Service: "db"}); before.service(db) != store.Snapshot().service(db) {
		t.Error("a service that did not change was rebuilt")
	}
}

func TestVersionRisesOnlyWithTheRecords(t *testing.T) {
	store, seen := newTestStore()
	web := serviceAt("web", "10.0.0.1")
	store.put(web)
	store.put()
	store.Refresh([]registry.Key{web.Key})
	unchanged := store.Snapshot().Version
	seen.failing = "10.0.0.1"
	store.Refresh([]registry.Key{web.Key})
	if after := store.Snapshot(); unchanged != 1 || after.Version != 2 || after.Counts.Instances[Withheld] != 1 {
		t.Errorf("versions %d and %d, counts %+v", unchanged, after.Version, after.Counts)
	}
}

func TestNothingRemainsOfServicesThatAreGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, _ := newTestStore()
		store.KeepDeparted(5)
		store.put(serviceAt("web", "10.0.0.1", "::1"), serviceAt("Web", "10.0.0.1"), serviceAt("a/b", "10.0.0.2"))
		store.put(serviceAt("web"), serviceAt("Web"), serviceAt("a/b"))
		time.Sleep(2 * purgePeriod)
		store.put()
		s := store.Snapshot()
		if left := len(s.Dump().Services) + s.groups.Len() + s.jobs.Len() + s.endpoints.Len() + s.departed.Len() + s.facets.Len(); left != 0 || s.Counts != (Counts{}) {
			t.Errorf("%d entries remain, counts %+v", left, s.Counts)
		}
	})
}

func TestSharesRoundWhenTheRatioIsTooFine(t *testing.T) {
	part := func(network, size, share int) Part {
		store, _ := newTestStore()
		web := altered(largeService("web", size), func(i int, r *registry.Registration) { r.Address = fmt.Sprintf("10.%d.0.%d", network, i) })
		store.put(web)
		return Part{store.Snapshot().service(web.Key).plainSet(), share}
	}
	weights := map[byte]uint8{}
	for member := range Merge([]Part{part(0, 7, 200), part(1, 101, 200), part(2, 250, 1)}).Members.All {
		weights[member.IP.As4()[1]] = member.Weight
	}
	if want := map[byte]uint8{0: 255, 1: 18, 2: 1}; !reflect.DeepEqual(weights, want) {
		t.Errorf("weights %v, want %v", weights, want)
	}
}

func TestInstancesLearnedOfLateAreNotTreatedAsNew(t *testing.T) {
	store, seen := newTestStore()
	expectCold := func(when string, want bool) {
		t.Helper()
		if store.put(serviceAt("web", "10.0.0.1")); seen.cold != want {
			t.Errorf("%s: cold is %t", when, seen.cold)
		}
	}
	expectCold("while current", false)
	store.Update(registry.Update{Status: registry.Status{StaleSince: time.Now()}}, false)
	expectCold("after an outage", true)
	store.put(registry.Service{Key: serviceAt("web").Key, Unread: true})
	expectCold("after it could not be read", true)
	expectCold("current again", false)
}

func TestSubscriberGetsEachChangedServiceOnce(t *testing.T) {
	store, _ := newTestStore()
	store.put(serviceAt("before", "10.0.0.1"))
	sub := Subscribe(store)
	store.put(serviceAt("Web", "10.0.0.1"))
	store.put(serviceAt("web", "10.0.0.2"))
	if _, keys := sub.Take(); len(sub.Changed) != 1 || !slices.Equal(keys, []registry.Key{serviceAt("web").Key}) {
		t.Errorf("%d signals, keys %v", len(sub.Changed), keys)
	}
	<-sub.Changed
	sub.Close()
	store.put(serviceAt("after", "10.0.0.1"))
	if _, keys := sub.Take(); len(sub.Changed)+len(keys) != 0 {
		t.Errorf("after Close: %d signals, keys %v", len(sub.Changed), keys)
	}
}
