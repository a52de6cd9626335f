package e2e

import (
	"errors"
	"fmt"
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
			err := rfc2136.New(zone+".", primary.Addr, rig.WriteFile(t, primary.Dir, "other.key", keyText)).Read(t.Context(), publish.Query{}, &publishtest.Recorder{})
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

// checkProvider adds what the fake must have in common with real primaries.
func checkProvider(t *testing.T, provider publish.Provider, limitsSets bool) {
	publishtest.Conform(t, provider, publishedZone+".")
	const www = sharedName + "."
	write := func(set publish.RRset, want error, wantChanges int) {
		t.Helper()
		if err := provider.Write(t.Context(), publish.Update{Changes: []publish.Change{{New: set}}}); !errors.Is(err, want) {
			t.Fatalf("%.3v: got %v, want %v", set, err, want)
		}
		var read publishtest.Recorder
		rig.Must(t, provider.Read(t.Context(), publish.Query{}, &read))
		if read.Scope != publish.Changes || len(read.Records) != wantChanges {
			t.Fatalf("%.3v: the read has the scope %v and %d records, want %d changes", set, read.Scope, len(read.Records), wantChanges)
		}
	}
	write(publish.RRset{Name: www, Type: publish.CNAME, TTL: 5, Data: []string{"example.org."}}, nil, 1)
	t.Log("An address beside a CNAME is dropped without an error.")
	write(publish.RRset{Name: www, Type: publish.A, TTL: 5, Data: []string{"10.0.0.1"}}, nil, 0)
	if limitsSets {
		tooMany := publish.RRset{Name: "many." + www, Type: publish.A, TTL: 5}
		for i := range 101 {
			tooMany.Data = append(tooMany.Data, fmt.Sprint("10.0.1.", i))
		}
		write(tooMany, publish.ErrRefused, 0)
	}
}
