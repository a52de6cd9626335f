package replica

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func decode(t *testing.T, chunk wire.Borrowed) *wire.Change {
	t.Helper()
	message := &wire.Downstream{}
	if err := proto.Unmarshal(chunk, message); err != nil {
		t.Fatal(err)
	}
	return message.GetChange()
}

// feed applies the chunks of one change.
func feed(t *testing.T, to *Replica, decoder *Decoder, chunks iter.Seq[wire.Borrowed]) (update registry.Update, bytes int) {
	t.Helper()
	complete := false
	for chunk := range chunks {
		if complete || len(chunk) > 2*chunkSize {
			t.Fatalf("a chunk of %d bytes; the change was complete: %t", len(chunk), complete)
		}
		bytes += len(chunk)
		var err error
		update, complete, err = decoder.Add(decode(t, chunk))
		if err != nil {
			t.Fatal(err)
		}
	}
	if !complete {
		t.Fatal("the change has no end")
	}
	to.Apply(update)
	return update, bytes
}

func expectEqual(t *testing.T, got, want *Replica) {
	t.Helper()
	// Equal registrations may lie in other chunks.
	flat := func(r *Replica) (all struct {
		registry.Dump
		registrations [][]registry.Registration
	}) {
		all.Dump = r.Dump()
		for i, service := range all.Services {
			all.registrations, all.Services[i].Registrations = append(all.registrations, service.Registrations.Slice()), registry.Registrations{}
		}
		return all
	}
	if !reflect.DeepEqual(flat(got), flat(want)) || got.Size() != want.Size() {
		t.Fatalf("got  %.2000s\nwant %.2000s", fmt.Sprintf("%+v", flat(got)), fmt.Sprintf("%+v", flat(want)))
	}
}

// fill sets every field, so that one which is added to the registry's types and not to the feed shows.
func fill(value reflect.Value, text string) {
	switch value.Kind() {
	case reflect.String:
		value.SetString(text)
	case reflect.Bool:
		value.SetBool(true)
	case reflect.Int:
		value.SetInt(int64(len(text)))
	case reflect.Uint64:
		value.SetUint(uint64(len(text)))
	case reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		fill(value.Index(0), text)
	default:
		if value.Type() == reflect.TypeFor[time.Time]() {
			value.Set(reflect.ValueOf(time.Now().Add(-time.Duration(len(text)) * time.Second)))
			return
		}
		if list, isList := value.Addr().Interface().(*registry.Registrations); isList {
			var r registry.Registration
			fill(reflect.ValueOf(&r).Elem(), text)
			*list = registry.RegistrationsOf(r)
			return
		}
		for field, part := range value.Fields() {
			fill(part, text+field.Name)
		}
	}
}

func TestTheFeedCarriesEveryField(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dump registry.Dump
		fill(reflect.ValueOf(&dump).Elem(), "not UTF-8: \xff")
		dump.Nodes[0].Gone = false
		follower := New(registry.Dump{})
		update, _ := feed(t, follower, follower.NewDecoder(registry.NewInterner(), math.MaxInt), New(dump).Snapshot("home"))
		if !reflect.DeepEqual(registry.Dump(update), dump) {
			t.Errorf("got  %+v\nwant %+v", update, dump)
		}
	})
}

func randomUpdate(random *rand.Rand) registry.Update {
	update := registry.Update{Status: registry.Status{Loaded: true, Index: random.Uint64()}}
	for _, name := range random.Perm(6)[:random.IntN(4)] {
		service := registry.Service{Key: registry.Key{Namespace: "default", Service: fmt.Sprint("svc-", name)}, Unread: random.IntN(8) == 0}
		var list []registry.Registration
		for id := range []int{0, 3, 8, 1500}[random.IntN(4)] {
			if random.IntN(4) > 0 {
				list = append(list, registry.Registration{ID: fmt.Sprintf("%080d", id), Port: random.IntN(2)})
			}
		}
		service.Registrations = registry.RegistrationsOf(list...)
		update.Services = append(update.Services, service)
	}
	update.Nodes = []registry.Node{{ID: fmt.Sprint(random.IntN(4)), Name: fmt.Sprint(random.IntN(2)), Gone: random.IntN(3) == 0}}
	return update
}

func TestAFollowerStaysEqualThroughRandomChangesAndSnapshots(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	hub, follower := New(registry.Dump{}), New(registry.Dump{})
	for range 20 {
		hub.Apply(randomUpdate(random)) // The follower misses this one.
		decoder := follower.NewDecoder(registry.NewInterner(), math.MaxInt)
		feed(t, follower, decoder, hub.Snapshot("home"))
		for range 10 {
			expectEqual(t, follower, hub)
			update := randomUpdate(random)
			feed(t, follower, decoder, hub.Diff("home", update))
			hub.Apply(update)
		}
	}
}

// Long IDs are cut when they are read from Nomad, which can make two the same.
func TestRegistrationsWithTheSameIDArePassedOn(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	next := func() registry.Update {
		service := registry.Service{Key: registry.Key{Namespace: "default", Service: "web"}}
		for _, id := range []string{"a", "b", "c"} {
			for range random.IntN(4) {
				service.Registrations = registry.RegistrationsOf(append(service.Registrations.Slice(), registry.Registration{ID: id, Port: random.IntN(2)})...)
			}
		}
		return registry.Update{Services: []registry.Service{service}, Status: registry.Status{Loaded: true}}
	}
	hub, follower := New(registry.Dump(next())), New(registry.Dump{})
	decoder := follower.NewDecoder(registry.NewInterner(), math.MaxInt)
	feed(t, follower, decoder, hub.Snapshot("home"))
	for range 200 {
		update := next()
		feed(t, follower, decoder, hub.Diff("home", update))
		hub.Apply(update)
		expectEqual(t, follower, hub)
	}
}

func largeDump() registry.Dump {
	service := registry.Service{Key: registry.Key{Namespace: "default", Service: "dns"}}
	list := make([]registry.Registration, 10000)
	for i := range list {
		list[i] = registry.Registration{ID: fmt.Sprintf("%080d", i), Port: 53}
	}
	service.Registrations = registry.RegistrationsOf(list...)
	return registry.Dump{Services: []registry.Service{service}, Status: registry.Status{Loaded: true}}
}

func TestOneRegistrationOfALargeServiceIsSentAlone(t *testing.T) {
	hub, follower := New(largeDump()), New(registry.Dump{})
	decoder := follower.NewDecoder(registry.NewInterner(), math.MaxInt)
	feed(t, follower, decoder, hub.Snapshot("home"))
	changed := largeDump()
	changed.Services[0].Registrations.At(5000).Port++
	_, bytes := feed(t, follower, decoder, hub.Diff("home", registry.Update(changed)))
	expectEqual(t, follower, New(changed))
	if bytes > 200 {
		t.Errorf("the change took %d bytes", bytes)
	}
}

func TestASnapshotOfWhatIsHeldPublishesNothing(t *testing.T) {
	follower := New(largeDump())
	update, _ := feed(t, follower, follower.NewDecoder(registry.NewInterner(), math.MaxInt), New(largeDump()).Snapshot("home"))
	if len(update.Services) > 0 {
		t.Errorf("%d services were published again", len(update.Services))
	}
}

func TestMalformedFeedsAreRefused(t *testing.T) {
	named := func(name string, ids ...string) *wire.Service {
		service := &wire.Service{Name: []byte(name)}
		for _, id := range ids {
			service.Set = append(service.Set, &wire.Registration{Id: []byte(id)})
		}
		return service
	}
	large := &wire.Change{Snapshot: true, Nodes: []*wire.Node{{Name: make([]byte, 1<<20)}}}
	for want, chunks := range map[string][]*wire.Change{
		"expected one snapshot": {{Snapshot: true, Status: &wire.Status{}}, {Snapshot: true}},
		"comes twice":           {{Snapshot: true, Services: []*wire.Service{named("a"), named("b"), named("a")}}},
		"out of order":          {{Snapshot: true, Services: []*wire.Service{named("a", "2"), named("a", "1")}}},
		"too large":             slices.Repeat([]*wire.Change{large}, 5),
	} {
		var failure error
		decoder := New(registry.Dump{}).NewDecoder(registry.NewInterner(), 3<<20)
		for _, chunk := range chunks {
			_, _, err := decoder.Add(chunk)
			failure = cmp.Or(failure, err)
		}
		if !strings.Contains(fmt.Sprint(failure), want) {
			t.Errorf("got %v, want %q", failure, want)
		}
	}
}

// Whatever a hub sends, the registrations that are published are sorted, as the record set needs them.
func FuzzDecoder(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 2))
	for chunk := range New(registry.Dump{}).Diff("home", randomUpdate(random)) {
		f.Add([]byte(slices.Clone(chunk)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		message := &wire.Downstream{}
		if proto.Unmarshal(data, message) != nil || message.GetChange() == nil {
			return
		}
		follower := New(registry.Dump{})
		decoder := follower.NewDecoder(registry.NewInterner(), math.MaxInt)
		for _, isSnapshot := range []bool{true, false} {
			message.Change.Snapshot = isSnapshot
			update, _, err := decoder.Add(message.GetChange())
			if err != nil {
				return
			}
			follower.Apply(update)
			for _, service := range update.Services {
				if !slices.IsSortedFunc(service.Registrations.Slice(), func(a, b registry.Registration) int { return cmp.Compare(a.ID, b.ID) }) {
					t.Errorf("got %v", service)
				}
			}
		}
	})
}

func TestACloneCostsTheSameWhateverItHoldsAndStaysAsItIs(t *testing.T) {
	dump := largeDump()
	hub := New(dump)
	if allocations := testing.AllocsPerRun(10, func() { hub.Clone() }); allocations > 7 {
		t.Errorf("a clone makes %.0f allocations", allocations)
	}
	clone := hub.Clone()
	hub.Apply(registry.Update{Services: []registry.Service{{Key: dump.Services[0].Key}}})
	expectEqual(t, clone, New(dump))
}

func TestRecordsBeyondTheLimitAreRefusedAndFarBeyondItEarly(t *testing.T) {
	hub := New(largeDump())
	for limit, want := range map[int]string{hub.Size(): "taken", hub.Size() - 1: "refused at the end", hub.Size() / 20: "refused early"} {
		decoder, got := New(registry.Dump{}).NewDecoder(registry.NewInterner(), limit), "taken"
		for encoded := range hub.Snapshot("home") {
			chunk := decode(t, encoded)
			if _, _, err := decoder.Add(chunk); errors.Is(err, ErrTooLarge) {
				got = map[bool]string{true: "refused early", false: "refused at the end"}[chunk.GetStatus() == nil]
				break
			}
		}
		if got != want {
			t.Errorf("%d bytes with a limit of %d were %s, want %s", hub.Size(), limit, got, want)
		}
	}
}
