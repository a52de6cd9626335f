package publish_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/publish/publishtest"
)

func withApex(_ *member, o *publish.Options) {
	o.Allow = append(o.Allow, publish.Rule{Namespace: "default", Pattern: publish.Apex})
}

func alias(target string) string { return "www 10.0.0.1 dns.publish.address=" + target }

func TestApexIsSharedLikeAnyName(t *testing.T) {
	story(t, func(w *world) {
		w.primary.Add(origin+" NS ns."+origin, origin+` TXT "v=spf1 -all"`)
		east := w.start("east", withApex).want("@ 10.0.0.1")
		w.start("west", withApex).want("@ 10.1.0.1").stop()
		w.expect(origin, publish.A, "10.0.0.1", "10.1.0.1")
		w.start("west", withApex).want()
		east.want()
		w.expect(origin, publishtest.ANY, "ns."+origin, `"v=spf1 -all"`)
		w.expect("_name._nomad."+origin, publishtest.ANY)
	})
}

func TestOwnersShareACNAMEOnlyIfTheyAgree(t *testing.T) {
	story(t, func(w *world) {
		east, west := w.start("east").want(alias("a.example.org")), w.start("west").want(alias("a.example.org"))
		w.expectStatus(west, "published=www")

		t.Log("They move one after the other, and the name is never empty.")
		east.want(alias("b.example.org"))
		w.expect(www, publish.CNAME, "a.example.org.")
		w.expectStatus(east, "the owner west has CNAME a.example.org. there")
		west.want(alias("b.example.org"))
		w.expect(www, publish.CNAME, "b.example.org.")
		time.Sleep(beat)
		w.expectStatus(east, "published=www")

		t.Log("The claim that exists wins until its owner is dead.")
		east.want("www 10.0.0.1")
		w.expect(www, publishtest.ANY, "b.example.org.")
		west.crash()
		time.Sleep(expire + 2*beat)
		w.expect(www, publishtest.ANY, "10.0.0.1")
	})
}

func TestVersion2IsReadAndWrittenAsReleased(t *testing.T) {
	story(t, func(w *world) {
		addFixture(w, "testdata/version2.zone")
		east := w.start("east", withApex).want("@ 10.0.0.1", alias("lb.example.org"))
		w.expectStatus(east, "published=2")
		w.expectNoRemovals()
		east.want(alias("b.example.org"))
		w.expect(wwwClaims, publish.TXT, `"v=2" "owner=east" "ttl=30" "cname=b.example.org."`)
		east.want("www 10.0.0.1")
		w.expect(wwwClaims, publish.TXT, `"v=1" "owner=east" "ttl=30" "a=10.0.0.1"`)
	})
}

func TestAdoptionDeletesNothing(t *testing.T) {
	story(t, func(w *world) {
		w.primary.Add(www+" A 10.0.0.1", www+" A 10.0.0.2", "api."+origin+" A 10.0.0.1")
		east := w.start("east", func(_ *member, o *publish.Options) { o.Adopt = []string{"w*"} })
		east.want("www 10.0.0.1", "www 10.0.0.3", "api 10.0.0.1")
		w.expect(www, publish.A, "10.0.0.1", "10.0.0.2")
		w.expectStatus(east, "published=0 foreign=2")
		east.want("www 10.0.0.1", "www 10.0.0.2", "www 10.0.0.3", "api 10.0.0.1")
		w.expect(www, publish.A, "10.0.0.1", "10.0.0.2", "10.0.0.3")
		w.expectStatus(east, "published=1 foreign=1")
		east.want()
		w.expect(www, publish.A)
		w.expect("api."+origin, publish.A, "10.0.0.1")
	})
}

func TestExcludedAddressesStayOut(t *testing.T) {
	story(t, func(w *world) {
		east := w.start("east", func(_ *member, o *publish.Options) { o.Exclude = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")} })
		east.want("www 10.0.0.1", "www 192.0.2.1", "_s._tcp 10.0.0.1")
		w.expect(www, publish.A, "192.0.2.1")
		w.expect("10-0-0-1.nomad-addr."+origin, publish.A)
		w.expectStatus(east, "published=1 rejected=1")
		w.expectStatus(east, `"_s._tcp.example.test.": exclude covers all of its addresses`)
	})
}
