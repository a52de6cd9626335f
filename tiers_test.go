package nomad

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// The naive scan of records_test.go covers every form of name, on current data. This
// one covers one form, with hostnames, data of every age, and a CNAME as the last tier.

const (
	resolvedHost = "up.example.test"
	emptyHost    = "empty.example.test"
	pendingHost  = "pending.example.test"
	resolvedTo   = "192.0.2.1"

	neverLoaded = -1
	maxStale    = 10 * time.Minute
)

// naiveMember is a cluster, or one datacenter of it.
type naiveMember struct {
	cluster    int
	datacenter string
}

var naiveTiers = map[string][][]naiveMember{
	"":     {{{0, ""}}},
	"dc1":  {{{0, "dc1"}}},
	"eu":   {{{1, ""}}},
	"*":    {{{0, ""}, {1, ""}}},
	"near": {{{1, "dc1"}, {0, "dc2"}}, {{0, ""}}, {{1, ""}}},
	"last": {{{1, ""}}, {{0, "dc1"}}},
}

// agedWorld is one service in two clusters.
type agedWorld struct {
	ages          [2]time.Duration
	registrations [2][]registry.Registration
}

// choice is the instances of one tier.
type choice struct {
	instances []registry.Registration
	stale     bool
}

func addressOf(r registry.Registration) string {
	return strings.NewReplacer(resolvedHost, resolvedTo, emptyHost, "", pendingHost, "").Replace(r.Address)
}

func (w *agedWorld) choose(where, tag string) (chosen choice, unknown bool) {
	var fallback choice
	anyStale := false
	for _, tier := range naiveTiers[where] {
		var preferred, demoted choice
		for _, member := range tier {
			age := w.ages[member.cluster]
			if age == neverLoaded || age > maxStale {
				unknown = true
				continue
			}
			instances := slices.DeleteFunc(slices.Clone(w.registrations[member.cluster]), func(r registry.Registration) bool {
				return slices.Contains(r.Tags, failingTag) || tag != "" && !slices.Contains(r.Tags, tag) ||
					member.datacenter != "" && member.datacenter != r.Datacenter
			})
			anyStale = anyStale || age > 0
			hasAddress := slices.ContainsFunc(instances, func(r registry.Registration) bool { return addressOf(r) != "" })
			into := &preferred
			if where != "*" && (member.cluster == 1 && age > 30*time.Second || len(naiveTiers[where]) > 1 && !hasAddress) {
				into = &demoted
			}
			into.instances = append(into.instances, instances...)
			into.stale = into.stale || age > 0 && len(instances) > 0
		}
		if len(preferred.instances) > 0 {
			return preferred, false
		}
		if len(fallback.instances) == 0 {
			fallback = demoted
		}
	}
	if len(fallback.instances) > 0 {
		return fallback, false
	}
	return choice{stale: anyStale}, unknown
}

// answer returns the summary of the reply, and whether it is marked as stale.
func (w *agedWorld) answer(where, tag string, qtype uint16) (string, bool) {
	chosen, unknown := w.choose(where, tag)
	switch {
	case len(chosen.instances) > 0:
	case where == "last" && tag == "":
		return "web.example.org.", chosen.stale
	case unknown:
		return "SERVFAIL", false
	default:
		return "NXDOMAIN", chosen.stale
	}
	var data []string
	for _, r := range chosen.instances {
		switch {
		case qtype == dns.TypeA && addressOf(r) != "":
			data = append(data, addressOf(r))
		case qtype == dns.TypeSRV && addressOf(r) == r.Address:
			data = append(data, "1 1 80 "+strings.ReplaceAll(r.Address, ".", "-")+"-80.addr.nomad.")
		case qtype == dns.TypeSRV:
			data = append(data, "1 1 80 "+r.Address+".")
		}
	}
	slices.Sort(data)
	switch {
	case len(data) > 0:
		return strings.Join(slices.Compact(data), ", "), chosen.stale
	case qtype == dns.TypeA && slices.ContainsFunc(chosen.instances, func(r registry.Registration) bool { return r.Address == pendingHost }):
		return "SERVFAIL", false
	}
	return "NODATA", chosen.stale
}

func TestTiersAgreeWithNaiveScan(t *testing.T) {
	h := newHarness(t, "nomad", "max_stale 10m", "cluster eu {\nmax_stale 10m\n}",
		"locality near eu/dc1,dc2 home eu", "locality last eu dc1 {service}.example.org.")
	h.hosts[resolvedHost+"."] = hostnames.Result{State: hostnames.Resolved, Addrs: []netip.Addr{netip.MustParseAddr(resolvedTo)}}
	h.hosts[emptyHost+"."] = hostnames.Result{State: hostnames.Resolved}
	random, outcomes := rand.New(rand.NewPCG(1, 0)), map[string]bool{}
	pick := func(words ...string) string { return words[random.IntN(len(words))] }

	for round := range 400 {
		var w agedWorld
		for cluster := range w.ages {
			for range random.IntN(4) {
				address := pick(ipv4(cluster<<8+1), ipv4(cluster<<8+2), resolvedHost, emptyHost, pendingHost)
				w.registrations[cluster] = append(w.registrations[cluster], in(pick("dc1", "dc2"), at(address, 80, pick("blue", "green", failingTag))))
			}
			age := []time.Duration{0, 0, time.Second, time.Minute, time.Hour, neverLoaded}[random.IntN(6)]
			status := registry.Status{Loaded: age != neverLoaded}
			if age > 0 {
				status.StaleSince = time.Now().Add(-age)
			}
			w.ages[cluster] = age
			h.put(cluster, service("web", w.registrations[cluster]...))
			h.setStatus(cluster, status)
		}
		for where := range naiveTiers {
			for _, tag := range []string{"", "blue"} {
				for _, qtype := range []uint16{dns.TypeCNAME, dns.TypeA, dns.TypeSRV} {
					want, wantStale := w.answer(where, tag, qtype)
					name := join(tag, "web.service.default", where, "nomad")
					reply := h.ask(name, qtype)
					extended := extendedErrorOf(reply)
					stale := extended != nil && strings.HasPrefix(dns.ExtendedErrorCodeToString[extended.InfoCode], "Stale")
					if got := summary(reply); got != want || stale != wantStale {
						t.Fatalf("round %d: %s %s in %+v\n got %s, stale %t\nwant %s, stale %t", round, name, dns.Type(qtype), w, got, stale, want, wantStale)
					}
					outcomes[fmt.Sprint(want, " ", stale)] = true
					if want == "web.example.org." {
						break // Any other type would follow the CNAME, which takes a server.
					}
				}
			}
		}
	}
	for _, outcome := range []string{"SERVFAIL false", "NXDOMAIN true", "NODATA false", "web.example.org. true", resolvedTo + " true"} {
		if !outcomes[outcome] {
			t.Errorf("no round gave %s", outcome)
		}
	}
}
