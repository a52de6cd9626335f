package virtual

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/view"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const withZones = "virtual\nlocal_node 00000000-0000-4000-8000-000000000000\nconsul_zone consul *"

// answer waits for the router to rest, and returns what the view has for a name.
func (w *world) answer(asked string) string {
	synctest.Wait()
	var result view.Result
	asked = dns.Fqdn(asked)
	w.live.Current().Find(&result, w.zones.Match(asked), asked, true)
	switch {
	case result.Address.IsValid():
		return result.Address.String()
	case len(result.Pointers) > 0:
		return strings.Join(result.Pointers, " ")
	}
	return map[view.Presence]string{view.Present: "NODATA", view.Absent: "NXDOMAIN", view.Unknown: "SERVFAIL"}[result.Presence]
}

func (w *world) expectAnswers(when string, want map[string]string) {
	w.t.Helper()
	for asked, answer := range want {
		if got := w.answer(asked); got != answer {
			w.t.Errorf("%s, %s: got %s, want %s", when, asked, got, answer)
		}
	}
}

func reverseOf(text string) string {
	reverse, _ := dns.ReverseAddr(firstCandidate(text).String())
	return reverse
}

func TestTagsHaveAddressesOfTheirOwn(t *testing.T) {
	story(t, withZones, func(t *testing.T, w *world, k *fakeKernel) {
		w.start(k, testRange)
		w.expectAnswers("without data", map[string]string{reverseOf("db"): "SERVFAIL"})
		w.register()
		w.expectAnswers("without services", map[string]string{reverseOf("db"): "NXDOMAIN"})
		w.register(
			serviceOf("db", "10.0.0.1:1 DB-0 live v1.2 _x a=b", "10.0.0.2:2 db-1 live"),
			serviceOf("web", "10.0.0.3:1 alloc=a http", "10.0.0.3:2 alloc=a grpc"),
			serviceOf("plain", "10.0.0.4:1 alloc=b", "10.0.0.4:2 alloc=b"))
		expect(t, "one replica", k.leads("db-0.db"), "0: 10.0.0.1:1*1")
		expect(t, "both", k.leads("live.db"), "0: 10.0.0.1:1*1 10.0.0.2:2*1")
		expect(t, "one port of two", k.leads("grpc.web"), "0: 10.0.0.3:2*1")
		w.expectAnswers("at first", map[string]string{
			"db-0.db.virtual.default.nomad": firstCandidate("db-0.db").String(),
			"db-1.db.virtual.nomad":         firstCandidate("db-1.db").String(),
			"db-2.db.virtual.default.nomad": "NXDOMAIN",
			"v1.2.db.virtual.default.nomad": "NXDOMAIN",
			"_x.db.virtual.default.nomad":   "NXDOMAIN",
			"db-0.db.virtual.shop.nomad":    "NXDOMAIN",
			"web.virtual.default.nomad":     "NODATA",
			"plain.virtual.default.nomad":   "NXDOMAIN",
			reverseOf("db"):                 "db.virtual.default.nomad.",
			reverseOf("live.db"):            "live.db.virtual.default.nomad.",
			reverseOf("plain"):              "NXDOMAIN",
			reverseOf("other"):              "NXDOMAIN",

			strings.SplitN(reverseOf("db"), ".", 2)[1]: "NODATA",
		})

		w.register(serviceOf("db", "10.0.0.1:1 db-0", "10.0.0.2:2 db-1 live"))
		expect(t, "after a tag has moved", k.leads("live.db"), "0: 10.0.0.2:2*1")
	})
}

func TestNameOutlivesItsLastInstanceForAnHour(t *testing.T) {
	story(t, withZones, func(t *testing.T, w *world, k *fakeKernel) {
		w.register(serviceOf("db@shop", "10.0.0.1:1 primary"))
		_, stop := w.start(k, testRange)
		want := map[string]string{
			"db.virtual.shop.nomad":         firstCandidate("db@shop").String(),
			"db.virtual.consul":             firstCandidate("db@shop").String(),
			"primary.db.virtual.shop.nomad": firstCandidate("primary.db@shop").String(),
			reverseOf("db@shop"):            "db.virtual.shop.nomad.",
			"virtual.shop.nomad":            "NODATA",
			"shop.nomad":                    "NODATA",
		}
		w.expectAnswers("while it runs", want)
		w.register(serviceOf("db@shop"))
		w.expectAnswers("once it has gone", want)
		expect(t, "its routes", k.leads("db@shop")+k.leads("primary.db@shop"), "")

		time.Sleep(lingerFor - time.Minute)
		stop()
		r, _ := w.start(k, testRange)
		w.expectAnswers("after a restart", want)
		expect(t, "why", r.Explain(partsOf("db@shop"))[1], "connections are refused: the last instance has gone, and the name goes in 1m0s")
		time.Sleep(time.Minute)
		for asked := range want {
			want[asked] = "NXDOMAIN"
		}
		w.expectAnswers("after the hour", want)
	})
}

func TestSharedAddressStaysWithTheOlderServiceAcrossAReboot(t *testing.T) {
	story(t, "", func(t *testing.T, w *world, k *fakeKernel) {
		w.holdersFile = filepath.Join(t.TempDir(), "holders")
		older, newer := serviceOf(named(0, 1, 0).parts().Service, "10.0.0.1:1"), serviceOf(named(0, 2, 0).parts().Service, "10.0.0.2:2")
		newer.Registrations.At(0).Created++
		shared := addressOf(tinyRange.Addr())
		w.register(older)
		_, stop := w.start(k, tinyRange)
		synctest.Wait()
		w.register(newer)
		synctest.Wait()
		stop()

		k = &fakeKernel{rules: newRules()}
		w.register(serviceOf(older.Key.Service))
		w.start(k, tinyRange)
		expect(t, "while the older is stopped", k.leadsFrom(shared), "")
		older.Registrations.At(0).Created += 2
		w.register(older)
		expect(t, "when it runs again", k.leadsFrom(shared), "0: 10.0.0.1:1*1")
	})
}

func TestHoldersFileOfVersion1(t *testing.T) {
	const fixture = "testdata/holders-1"
	all, err := readHolders(fixture, 1<<20)
	rig.Must(t, err)
	expect(t, "a holder", all.get(targetAt("246.227.81.139:0").address).holder, "default/db")
	copied := filepath.Join(t.TempDir(), "holders")
	rig.Must(t, writeHolders(copied, all))
	want, _ := os.ReadFile(fixture)
	got, _ := os.ReadFile(copied)
	expect(t, "written again", string(got), string(want))

	for content, problem := range map[string]string{
		"": "first line", holdersHeader + "\n244.0.0.1 0": "got the line", holdersHeader + "\n::1 0 a/b": "got the line",
		holdersHeader + "\n244.0.0.1 0 a/b/c/d": "got the line", string(want): "more than fit",
	} {
		if _, err := readHolders(rig.WriteFile(t, t.TempDir(), "bad", content), 500); !strings.Contains(fmt.Sprint(err), problem) {
			t.Errorf("%q: got %v, want %q", content, err, problem)
		}
	}
}
