package publish_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/publish/cloudflare"
	"github.com/corednsnomad/coredns-nomad/internal/publish/cloudflare/cloudflaretest"
	"github.com/corednsnomad/coredns-nomad/internal/publish/publishtest"
	"github.com/corednsnomad/coredns-nomad/internal/publish/route53"
	"github.com/corednsnomad/coredns-nomad/internal/publish/route53/route53test"
)

// service is the fake of a provider's API.
type service interface {
	http.Handler
	Add(lines ...string)
	Throttle(time.Duration)
	Requests() (all, overLimit int)
}

// host is a provider that is reached through HTTP.
type host struct {
	name, id, otherID, key, wrongKey string
	// opaque are the kinds of A record that must be left alone, as its fake spells them.
	opaque []string
	// room is how many other names fit into a zone beside 1,000 of ours.
	room      int
	serve     func(zone string, history *publishtest.Primary) service
	denyWrite func(service)
	open      func(zone, id, keyFile string, transport http.RoundTripper) publish.Provider
}

var hosts = []host{{
	name: "route53", id: route53test.ZoneID, otherID: "Z999", key: route53test.KeyText, wrongKey: route53test.KeyText + "aws_session_token = x",
	opaque: []string{"alias", "weighted:blue"}, room: 7900,
	serve: func(zone string, history *publishtest.Primary) service { return route53test.New(zone, history) },
	denyWrite: func(s service) {
		s.(*route53test.Server).Permit = func(action string, _ map[string][]string) bool { return strings.Contains(action, "List") }
	},
	open: func(zone, id, keyFile string, transport http.RoundTripper) publish.Provider {
		client := route53.New(zone, id, keyFile)
		client.Transport = transport
		return client
	},
}, {
	name: "cloudflare", id: cloudflaretest.ZoneID, otherID: strings.Repeat("9", 32), key: cloudflaretest.Token, wrongKey: "other",
	opaque: []string{"proxied"}, room: 1400,
	serve:     func(zone string, history *publishtest.Primary) service { return cloudflaretest.New(zone, history) },
	denyWrite: func(s service) { s.(*cloudflaretest.Server).ReadOnly = true },
	open: func(zone, id, keyFile string, transport http.RoundTripper) publish.Provider {
		client := cloudflare.New(zone, id, keyFile)
		client.Transport = transport
		return client
	},
}}

// hostedWorld has its zone in a service, and w.primary repeats what happens there.
type hostedWorld struct {
	*world
	host
	service
	// loseReplies loses that of every second write.
	loseReplies atomic.Bool
}

func hostedStory(t *testing.T, tell func(w *hostedWorld)) {
	for _, h := range hosts {
		t.Run(h.name, func(t *testing.T) { h.story(t, tell) })
	}
}

func (h host) story(t *testing.T, tell func(w *hostedWorld)) {
	route53test.Isolate(t, "http://127.0.0.1:1")
	t.Setenv("CLOUDFLARE_BASE_URL", "http://127.0.0.1:1"+cloudflaretest.BasePath)
	story(t, func(plain *world) {
		w := &hostedWorld{world: plain, host: h, service: h.serve(origin, &plain.primary)}
		w.promptly, w.connect, w.add = 20*time.Second, w.newClient, func(lines ...string) { w.Add(lines...) }
		tell(w)
	})
}

func (w *hostedWorld) newClient() publish.Provider {
	keyFile := filepath.Join(w.TempDir(), "key")
	if err := os.WriteFile(keyFile, []byte(w.key), 0o600); err != nil {
		w.Fatal(err)
	}
	writes := 0
	return w.open(origin, w.id, keyFile, publishtest.Transport(func(request *http.Request) (*http.Response, error) {
		time.Sleep(50 * time.Millisecond)
		reply, err := publishtest.InMemory(w.service)(request)
		time.Sleep(50 * time.Millisecond)
		if request.Method == http.MethodPost && w.loseReplies.Load() {
			if writes++; writes%2 == 1 {
				return nil, errors.New("connection reset")
			}
		}
		return reply, err
	}))
}

func TestAtSizeHostedOwnersConverge(t *testing.T) {
	hostedStory(t, func(w *hostedWorld) { converge(w.world, rand.New(rand.NewPCG(1, 2)), false) })
}

func TestHostedOwnersThatRaceLoseNoValue(t *testing.T) {
	hostedStory(t, func(w *hostedWorld) {
		east, west := w.start("east"), w.start("west")
		for round := range 20 {
			// One leaves an address just as the other joins it, and both bring one of their own.
			east, west = west, east
			own := numbered(fmt.Sprint("10.", round+1, ".0.%d"), 2)
			east.Update(listing("www " + own[0]))
			time.Sleep(time.Duration(round/2) * 40 * time.Millisecond)
			west.want("www "+own[1], "www 10.0.0.1")
			w.expect(www, publish.A, own[0], own[1], "10.0.0.1")
		}
		first, second := east.Status().Requests, west.Status().Requests
		if first.Repairs+second.Repairs > 0 || first.Writes[publish.ResultConflict]+second.Writes[publish.ResultConflict] == 0 {
			w.Errorf("want races and no repair: %+v, %+v", first, second)
		}
	})
}

func TestHostedRecordsOfOthersAreNeverChanged(t *testing.T) {
	hostedStory(t, func(w *hostedWorld) {
		east := w.start("east", func(_ *member, o *publish.Options) { o.Adopt = []string{"*"} }).want("www 10.0.0.1")
		lines := []string{"www 10.0.0.1"}
		for i, data := range append(w.opaque, "192.0.2.9") {
			w.Add(fmt.Sprintf("n%d.%s A %s", i, origin, data))
			lines = append(lines, fmt.Sprintf("n%d 192.0.2.1", i), fmt.Sprintf("n%d 2001:db8::1", i))
		}
		w.Add("child." + origin + " NS ns.example.org.")
		history := len(w.primary.Journal())
		east.want(append(lines, "in.child 10.0.0.1")...)
		time.Sleep(3 * beat)
		w.expectStatus(east, fmt.Sprint("published=1 foreign=", len(w.opaque)+2))
		east.want("www 10.0.0.1")
		for _, record := range w.primary.Journal()[history:] {
			if !strings.Contains(record.Name, "._owner.") {
				w.Errorf("changed %+v", record)
			}
		}
	})
}

func TestHostedLostRepliesAndThrottlingRemoveNothing(t *testing.T) {
	hostedStory(t, func(w *hostedWorld) {
		w.loseReplies.Store(true)
		east, west := w.start("east").want("www 10.0.0.1"), w.start("west").want("www 10.1.0.1")
		time.Sleep(2 * expire)
		w.expect(www, publish.A, "10.0.0.1", "10.1.0.1")
		w.loseReplies.Store(false)
		time.Sleep(2 * beat)

		before, _ := w.Requests()
		w.Throttle(time.Hour)
		east.want("www 10.0.0.1", "www 10.0.0.2")
		time.Sleep(59 * time.Minute)
		w.expectStatus(east, "published=0 pending=1 error=the provider is throttling")
		if after, _ := w.Requests(); float64(after-before)/3600 > east.Limits().RequestsPerSecond/10 {
			w.Errorf("made %d requests in the throttled hour", after-before)
		}
		time.Sleep(2 * expire)
		w.expect(www, publish.A, "10.0.0.1", "10.0.0.2", "10.1.0.1")
		w.expectNoRemovals()
		if lines := west.logged("throttling"); lines != 1 {
			w.Errorf("logged %d lines", lines)
		}
	})
}

func TestHostedMistakeGivesOneLine(t *testing.T) {
	for what, row := range map[string]struct {
		mistake func(*hostedWorld)
		want    string
	}{
		"no such zone": {func(w *hostedWorld) { w.id = w.otherID }, " zone "},
		"another zone": {func(w *hostedWorld) { w.service = w.serve("test.", &w.primary) }, `is "test.": expected the ID of example.test.`},
		"a wrong key":  {func(w *hostedWorld) { w.key = w.wrongKey }, "the key cannot be used"},
		"no key":       {func(w *hostedWorld) { w.key = "" }, "the key cannot be used"},
		"read only":    {func(w *hostedWorld) { w.denyWrite(w.service) }, "check that"},
	} {
		t.Run(what, func(t *testing.T) {
			hostedStory(t, func(w *hostedWorld) {
				row.mistake(w)
				east := w.start("east").want("www 10.0.0.1")
				time.Sleep(expire)
				if east.logged("Cannot publish") != 1 || east.logged(row.want) != 1 {
					w.Errorf("want one line with %q, got %q", row.want, east.log)
				}
				w.expect(www, publish.A)
			})
		})
	}
}

func TestHostedStandbyTakesOverFromTheZoneAsItIs(t *testing.T) {
	hostedStory(t, func(w *hostedWorld) {
		writer, standby := w.start("east").want("www 10.0.0.1"), w.start("east").want("www 10.0.0.1", "api 10.0.0.9")
		writer.want("www 10.0.0.2", "old 10.0.0.3").stop()
		standby.want("www 10.0.0.1", "api 10.0.0.1 dns.ttl=7")
		time.Sleep(w.promptly)
		w.expect(www, publish.A, "10.0.0.1")
		w.expect("old."+origin, publish.A)
		if got, want := w.primary.Get("api."+origin, publish.A).TTL, max(7, standby.Limits().MinTTL); got != want {
			w.Errorf("the TTL is %d, want %d", got, want)
		}
	})
}

func TestHostedNameMayHaveAsManyValuesAsTheLimitSays(t *testing.T) {
	hostedStory(t, func(w *hostedWorld) {
		east := w.start("east")
		for _, network := range []string{"10.0.0.%d", "10.1.0.%d"} {
			east.want(numbered("www "+network, east.Limits().MaxValues)...)
			w.expect(www, publish.A, numbered(network, east.Limits().MaxValues)...)
		}
	})
}

// hostedLoad is what a cluster's three hubs ask of a provider, in a zone that is as full as it may be.
type hostedLoad struct {
	// publishing is how long 1,000 names take, and the shares are of the rate limit.
	publishing           time.Duration
	busyShare, idleShare float64
	overLimit, heap      int
}

func measureLoad(w *hostedWorld) (load hostedLoad) {
	w.Add(numbered("n%d-other."+origin+" A 192.0.2.1", w.room)...)
	hubs := []*member{w.start("east").want(), w.start("east").want(), w.start("east").want()}
	share := func(during func()) float64 {
		began := time.Now()
		before, _ := w.Requests()
		during()
		after, _ := w.Requests()
		return float64(after-before) / time.Since(began).Seconds() / hubs[0].Limits().RequestsPerSecond
	}
	load.busyShare = share(func() {
		for _, hub := range hubs {
			hub.Update(listing(numbered("n%d 10.0.0.1", 1000)...))
		}
		for ; hubs[0].Status().Counts[publish.Published] < 1000 && load.publishing < expire; load.publishing += time.Second {
			time.Sleep(time.Second)
		}
	})
	time.Sleep(beat)
	load.idleShare = share(func() { time.Sleep(5 * beat) })
	for _, hub := range hubs {
		w.expectStatus(hub, "published=1000\n")
	}
	_, load.overLimit = w.Requests()
	load.heap = heapOf(hubs[0])
	return load
}

func TestAtSizeHostedLoadStaysWithinTheRateLimit(t *testing.T) {
	hostedStory(t, func(w *hostedWorld) {
		if load := measureLoad(w); load.idleShare >= 0.1 || load.overLimit > 0 {
			w.Errorf("got %+v", load)
		} else {
			w.Logf("%+v", load)
		}
	})
}
