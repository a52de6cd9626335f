package publish_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/publish/publishtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const wwwClaims = "www._name._nomad." + origin

func TestRepairsEndWhenANameIsContested(t *testing.T) {
	for name, tamper := range map[string]func(w *world){
		"the address": func(w *world) { w.primary.Delete(www, publish.A) },
		"the claim":   func(w *world) { w.primary.Delete(wwwClaims, publish.TXT) },
		"both": func(w *world) {
			w.primary.Delete(www, publish.A)
			w.primary.Delete(wwwClaims, publish.TXT)
		},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, func(w *world) {
				east := w.start("east").want("www 10.0.0.1")
				// Two repairs an hour can go on for ever.
				for _, pause := range []time.Duration{0, 35 * time.Minute, 35 * time.Minute, 35 * time.Minute} {
					time.Sleep(pause)
					tamper(w)
					time.Sleep(beat)
					w.expect(www, publish.A, "10.0.0.1")
					w.expect(wwwClaims, publish.TXT, `"v=1" "owner=east" "ttl=30" "a=10.0.0.1"`)
				}
				tamper(w)
				time.Sleep(59 * time.Minute)
				w.expect(wwwClaims, publish.TXT)
				if east.logged("Cannot publish www.example.test.") != 1 {
					w.Errorf("want one warning, got %q", east.log)
				}
				w.primary.Delete(www, publish.A)
				time.Sleep(3 * time.Minute)
				w.expect(www, publish.A, "10.0.0.1")
			})
		})
	}
}

func TestStrangerJoinsOurName(t *testing.T) {
	story(t, func(w *world) {
		east := w.start("east").want("www 10.0.0.1")
		w.primary.Add(www + ` TXT "verification"`)
		east.want("www 10.0.0.2", "www 10.0.0.3")
		w.expect(www, publish.A, "10.0.0.2", "10.0.0.3")

		w.primary.Add(www + " A 192.0.2.1")
		east.want("www 10.0.0.3", "www 10.0.0.4", "www 192.0.2.1")
		w.expect(www, publish.A, "10.0.0.3", "192.0.2.1")
		w.expectStatus(east, "foreign=www.example.test.")
		east.want()
		w.expect(www, publishtest.ANY, "192.0.2.1", `"verification"`)
		if ttl := w.primary.Get(www, publish.A).TTL; ttl != 300 {
			w.Errorf("the stranger's TTL became %d", ttl)
		}
	})
}

func TestRecordOfAnotherTypeMakesNoNameForeign(t *testing.T) {
	story(t, func(w *world) {
		w.primary.Add("mail." + origin + " MX 1 mx." + origin)
		east := w.start("east").want("www 10.0.0.1")
		w.primary.Add(www + ` TXT "verification"`)
		east.want().want("www 10.0.0.2", "mail 10.0.0.3")
		w.expect(www, publishtest.ANY, "10.0.0.2", `"verification"`)
		w.expect("mail."+origin, publishtest.ANY, "10.0.0.3", "1 mx."+origin)
	})
}

func TestTTLTagHoldsOutside(t *testing.T) {
	story(t, func(w *world) {
		east := w.start("east")
		for tags, want := range map[string]uint32{"dns.ttl=7": 7, "dns.ttl=0": 0, "dns.ttl=600": 600, "dns.ttl=soon": 30, "": 30} {
			east.want("www 10.0.0.1 "+tags, "www 10.0.0.2 dns.ttl=3600", "_s._tcp 10.0.0.1 "+tags)
			for _, name := range []string{www, "_s._tcp." + origin, "10-0-0-1.nomad-addr." + origin} {
				if got := w.primary.Get(name, publishtest.ANY).TTL; got != want {
					w.Errorf("with %q, %s has the TTL %d, want %d", tags, name, got, want)
				}
			}
		}
	})
}

func TestAddressThatLeadsNowhereIsRejected(t *testing.T) {
	story(t, func(w *world) {
		lines := listing("www 127.0.0.1", "www 10.0.0.1", "nat 127.0.0.1 dns.publish.address=203.0.113.7")
		east := w.start("east").tell(lines)
		w.expect(www, publish.A, "10.0.0.1")
		key := registry.Key{Namespace: "default", Service: "web"}
		got := fmt.Sprint(east.Status().OfService(key, func(yield func(*registry.Registration) bool) {
			for _, instance := range lines.Read(key).Instances {
				yield(instance.Registration)
			}
		}))
		const want = `[{nat.example.test. published 1 of 1 values} {www.example.test. published 1 of 1 values} {default/web rejected "www.example.test.": 127.0.0.1 does not lead`
		if !strings.HasPrefix(got, want) {
			w.Errorf("got %s", got)
		}
	})
}

func TestRefusedNameHoldsUpNothingElse(t *testing.T) {
	story(t, func(w *world) {
		full := numbered("www 10.0.0.%d", 100)
		w.primary.Deny("n77." + origin)
		east := w.start("east").want(append(numbered("n%d 10.0.1.1", 1200), full...)...)
		w.expectStatus(east, "published=1200 refused=1")
		if lines := len(east.Status().Lines()); lines > 3*publish.MaxListed+2 {
			w.Errorf("the status has %d lines", lines)
		}

		// An address that has gone leaves although the new ones cannot join.
		east.want(append(numbered("n%d 10.0.1.1", 1200), append(full[1:], "www 10.0.2.1", "www 10.0.2.2")...)...)
		w.expect(www, publish.A, numbered("10.0.0.%d", 100)[1:]...)
		time.Sleep(10 * beat)
		if east.logged("Cannot publish") != 2 {
			w.Errorf("want a warning for each name, got %d", east.logged("Cannot publish"))
		}
		w.primary.Deny("")
		time.Sleep(beat)
		w.expect("n77."+origin, publish.A, "10.0.1.1")
	})
}

func TestSRVNeverLacksItsTarget(t *testing.T) {
	story(t, func(w *world) {
		w.primary.Add("10-0-0-9.nomad-addr." + origin + " A 192.0.2.1")
		east := w.start("east").want("_sip._udp 10.0.0.1").want("_sip._udp 2001:db8::1", "_sip._udp 10.0.0.9")
		w.expect("_sip._udp."+origin, publish.SRV, "1 1 80 2001-0db8-0000-0000-0000-0000-0000-0001.nomad-addr."+origin)
		w.expectStatus(east, "its target 10-0-0-9.nomad-addr.example.test. is not published")
		var history []string
		for _, record := range w.primary.Journal()[1:] {
			if record.Type != publish.TXT {
				history = append(history, map[bool]string{false: "+", true: "-"}[record.Removed]+string(record.Type))
			}
		}
		if got := strings.Join(history, " "); got != "+A +SRV +AAAA -SRV +SRV -A" {
			w.Errorf("the order was %s", got)
		}
	})
}

// forgetful answers updates of anything but the heartbeat with success, and drops them.
type forgetful struct{ publish.Provider }

func (f forgetful) Write(ctx context.Context, update publish.Update) error {
	if len(update.Changes) > 1 {
		return nil
	}
	return f.Provider.Write(ctx, update)
}

func TestWriteThatIsSilentlyDroppedIsReported(t *testing.T) {
	story(t, func(w *world) {
		w.start("east").want("old 10.0.0.1").stop()
		east := w.start("east", func(m *member, _ *publish.Options) { m.client = forgetful{m.client} }).want("www 10.0.0.1")
		w.expectStatus(east, "contested=www.example.test.")
		w.expectStatus(east, "refused=old.example.test.: what the provider lists does not agree")
	})
}

func TestIdleBeatIsThreeRequests(t *testing.T) {
	story(t, func(w *world) {
		east := w.start("east").want(numbered("n%d 10.0.0.1", 100)...)
		w.start("west").want("n1 10.1.0.1")
		want := east.Status().Requests
		time.Sleep(10 * beat)
		want.Reads[publish.ResultOK] += 20
		want.Writes[publish.ResultOK] += 10
		if got := east.Status().Requests; got != want {
			w.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func addFixture(w *world, path string) {
	text, err := os.ReadFile(path)
	if err != nil {
		w.Fatal(err)
	}
	w.primary.Add(strings.Split(strings.TrimSpace(string(text)), "\n")...)
}

func TestVersion1IsReadAndWrittenAsReleased(t *testing.T) {
	story(t, func(w *world) {
		addFixture(w, "testdata/version1.zone")
		fixture := len(w.primary.Journal())
		east := w.start("east").want("www 10.0.0.1", "www 2001:db8::1", "*.apps 10.0.0.1", "_sip._udp 10.0.0.1")
		w.expectStatus(east, "role=writer owners=2 dead_owners=0 published=4")
		for _, record := range w.primary.Journal()[fixture:] {
			if record.Name != "east._owner._nomad."+origin {
				w.Errorf("changed %+v", record)
			}
		}
		got := w.primary.Get("east._owner._nomad."+origin, publish.TXT).Data[0]
		if !strings.HasPrefix(got, `"v=1" "beat=4`) || !strings.Contains(got, `" "interval_ms=60000" "writer=`) || !strings.HasSuffix(got, `" "stale=false"`) {
			w.Errorf("the heartbeat is %s", got)
		}

		east.want("www 10.0.0.2", "_sip._udp 10.0.0.2")
		w.expect(www, publishtest.ANY, "10.0.0.2", "10.1.0.1")
		w.expect("_sip._udp._name._nomad."+origin, publish.TXT, `"v=1" "owner=east" "ttl=30" "srv=1,1,80,10-0-0-2.nomad-addr.example.test."`)
	})
}

func TestLaterVersionIsLeftAlone(t *testing.T) {
	story(t, func(w *world) {
		w.primary.Add(
			wwwClaims+` TXT "v=3" "owner=east"`, www+" A 10.0.0.9",
			"api._name._nomad."+origin+` TXT "v=1" "owner=next" "ttl=30" "a=10.2.0.1"`, "api."+origin+" A 10.2.0.1",
			"next._owner._nomad."+origin+` TXT "v=2" "alive"`,
		)
		east, next := w.start("east").want("www 10.0.0.1", "api 10.0.0.1"), w.start("next").want()
		time.Sleep(25 * time.Hour)
		w.expect(www, publish.A, "10.0.0.9")
		w.expect("api."+origin, publish.A, "10.0.0.1", "10.2.0.1")
		w.expect("next._owner._nomad."+origin, publish.TXT, `"v=2" "alive"`)
		w.expectStatus(east, "unreadable=www.example.test.")
		w.expectStatus(next, `error=cannot read the record at next._owner._nomad.example.test.: it starts with "v=2"`)
	})
}
