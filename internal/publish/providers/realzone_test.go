//go:build realzone

package providers

import (
	"flag"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/publish/publishtest"
)

var (
	zone    = flag.String("zone", "", "the zone's name")
	kind    = flag.String("provider", "", "the keyword of its provider, as in a publish block")
	target  = flag.String("target", "", "the argument of that line")
	keyFile = flag.String("key", "", "the absolute path of the key file")
)

// TestRealZone writes names that have "conformance" in them. If it fails, delete those before the next run.
func TestRealZone(t *testing.T) {
	known, found := Kinds[*kind]
	if !found || *zone == "" {
		t.Fatal("expected -zone, -provider and -target")
	}
	parsed, err := known.Parse(*target)
	if err != nil {
		t.Fatal(err)
	}
	origin := dns.CanonicalName(*zone)
	publishtest.Conform(t, Config{Kind: *kind, Target: parsed, KeyFile: *keyFile}.Open(origin), origin)
}
