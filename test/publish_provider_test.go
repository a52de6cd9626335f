package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/publish/publishtest"
	"github.com/corednsnomad/coredns-nomad/internal/publish/rfc2136"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

func providerOf(primary *rig.Primary) publish.Provider {
	return rfc2136.New(primary.Zone+".", primary.Addr, primary.KeyFile)
}

func TestFakePublishProviderActsAsRealOnes(t *testing.T) {
	t.Parallel()
	t.Run("BIND", func(t *testing.T) {
		checkProvider(t, providerOf(rig.StartBINDPrimary(t, publishedZone, filler(3000)...)), true)
	})
	t.Run("Knot", func(t *testing.T) {
		checkProvider(t, providerOf(rig.StartKnotPrimary(t, publishedZone, filler(3000)...)), false)
	})
	t.Run("the fake", func(t *testing.T) {
		checkProvider(t, &publishtest.Client{Primary: &publishtest.Primary{}}, true)
	})
}

func TestPublishProviderNamesTheCause(t *testing.T) {
	t.Parallel()
	for _, primary := range []*rig.Primary{rig.StartBINDPrimary(t, publishedZone), rig.StartKnotPrimary(t, publishedZone)} {
		expect := func(t *testing.T, zone, keyText, want string) {
			err := rfc2136.New(zone+".", primary.Addr, rig.WriteFile(t, primary.Dir, "other.key", keyText)).Read(t.Context(), publish.Whole, &publishtest.Recorder{})
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%v: got %v, want %q", primary.Process, err, want)
			}
		}
		wrongSecret, _ := rig.NewTSIGKey()
		expect(t, publishedZone, wrongSecret, "BADSIG")
		expect(t, publishedZone, strings.Replace(primary.KeyText, "nomad-key", "unknown", 1), "BADKEY")
		expect(t, "other.test", primary.KeyText, "check that it has the zone")
		// The controlled clock starts in the year 2000.
		synctest.Test(t, func(t *testing.T) { expect(t, publishedZone, primary.KeyText, "our clock and the primary's differ") })
	}
}

// That is why targets lie under nomad-addr, and not under _nomad.
func TestBINDRefusesAnUnderscoreInAnSRVTarget(t *testing.T) {
	t.Parallel()
	provider := providerOf(rig.StartBINDPrimary(t, publishedZone))
	for label, want := range map[string]error{"_nomad": publish.ErrRefused, "nomad-addr": nil} {
		set := publish.RRset{Name: "_sip._udp." + publishedZone + ".", Type: publish.SRV, Data: []string{"1 1 80 a." + label + "." + publishedZone + "."}}
		if err := provider.Write(t.Context(), publish.Update{Changes: []publish.Change{{New: set}}}); !errors.Is(err, want) {
			t.Errorf("under %s: got %v, want %v", label, err, want)
		}
	}
}

func checkProvider(t *testing.T, provider publish.Provider, limitsSets bool) {
	const www, alias = sharedName + ".", "alias." + publishedZone + "."
	type sets = []publish.RRset
	a := func(name string, ttl uint32, data ...string) publish.RRset {
		return publish.RRset{Name: name, Type: publish.A, TTL: ttl, Data: data}
	}
	unused := func(name string) publish.RRset { return publish.RRset{Name: name, Type: publish.A} }
	cname := publish.RRset{Name: alias, Type: publish.CNAME, TTL: 5, Data: []string{www}}
	noCNAME := publish.RRset{Name: alias, Type: publish.CNAME}
	one, two := a(www, 5, "10.0.0.1"), a(www, 5, "10.0.0.1", "10.0.0.2")
	shorter, tooMany := a(www, 3, "10.0.0.2"), a("many."+www, 5)
	for i := range 101 {
		tooMany.Data = append(tooMany.Data, fmt.Sprint("10.0.1.", i))
	}

	type step struct {
		what       string
		conditions sets
		old, fresh publish.RRset
		err        error
		diff       []string
	}
	steps := []step{
		{"a new name", sets{unused(www)}, a(www, 0), one, nil, []string{"+5 A 10.0.0.1"}},
		{"a name in use", sets{unused(www)}, a(www, 0), two, publish.ErrConflict, nil},
		{"a set that lacks a value", sets{two}, two, one, publish.ErrConflict, nil},
		{"a second value", sets{one}, one, two, nil, []string{"+5 A 10.0.0.2"}},
		{"a set that has one more", sets{one}, one, a(www, 0), publish.ErrConflict, nil},
		{"another TTL", sets{two}, two, shorter, nil, []string{"+3 A 10.0.0.2", "-5 A 10.0.0.1", "-5 A 10.0.0.2"}},
		{"a CNAME", sets{unused(alias)}, noCNAME, cname, nil, []string{"+5 CNAME " + www}},
		{"an address beside it is dropped", nil, a(alias, 0), a(alias, 5, "10.0.0.1"), nil, nil},
		{"unless that is a condition", sets{noCNAME}, a(alias, 0), a(alias, 5, "10.0.0.1"), publish.ErrConflict, nil},
		{"a name below", sets{unused("x." + www)}, a("x."+www, 0), a("x."+www, 5, "10.0.0.3"), nil, []string{"+5 A 10.0.0.3"}},
		{"the last value", sets{shorter}, shorter, a(www, 0), nil, []string{"-3 A 10.0.0.2"}},
		{"a name with only names below it is unused", sets{unused(www)}, a(www, 0), one, nil, []string{"+5 A 10.0.0.1"}},
	}
	if limitsSets {
		steps = append(steps, step{"too many values", nil, a(tooMany.Name, 0), tooMany, publish.ErrRefused, nil})
	}

	var first publishtest.Recorder
	if err := provider.Read(t.Context(), publish.Changes, &first); err != nil || first.Scope != publish.Whole {
		t.Fatalf("the first read has the scope %v, error: %v", first.Scope, err)
	}
	for _, step := range steps {
		err := provider.Write(t.Context(), publish.Update{Conditions: step.conditions, Changes: []publish.Change{{Old: step.old, New: step.fresh}}})
		if !errors.Is(err, step.err) {
			t.Fatalf("%s: got %v, want %v", step.what, err, step.err)
		}
		var diff publishtest.Recorder
		rig.Must(t, provider.Read(t.Context(), publish.Changes, &diff))
		var got []string
		for _, record := range diff.Records {
			got = append(got, fmt.Sprintf("%s%d %v", map[bool]string{false: "+", true: "-"}[record.Removed], record.TTL, record.Value))
		}
		slices.Sort(got)
		if diff.Scope == publish.Whole || !slices.Equal(got, step.diff) {
			t.Fatalf("%s: got %.20q (scope %v), want %q", step.what, got[:min(len(got), 5)], diff.Scope, step.diff)
		}
	}
}
