package e2e

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// bulkService is one of the services of a rig.BulkJob.
type bulkService int

func (s bulkService) String() string { return fmt.Sprint("svc-", int(s)) }

func (s bulkService) dnsName() string { return s.String() + ".service.nomad" }

// shrink deletes one instance. It returns when the request to do so was sent, and
// the addresses that are left.
func (s bulkService) shrink(t rig.T, nomad *rig.Nomad) (sent time.Time, left []string) {
	t.Helper()
	services := nomad.API().Services()
	registrations, _, err := services.Get(s.String(), nil)
	rig.Must(t, err)
	for _, registration := range registrations[1:] {
		left = append(left, registration.Address)
	}
	sent = time.Now()
	_, err = services.Delete(s.String(), registrations[0].ID, nil)
	rig.Must(t, err)
	return sent, left
}

// awaitRest waits until the watch blocks at Nomad's present index, and returns the
// requests so far.
func awaitRest(t *testing.T, nomad *rig.Nomad, r *relay) (requests []*url.URL) {
	t.Helper()
	_, meta, err := nomad.API().Services().List(nil)
	rig.Must(t, err)
	rig.Eventually(t, func() error {
		requests, _ = r.seen()
		asked := func(path string) bool {
			return slices.ContainsFunc(requests, func(u *url.URL) bool { return u.Path == path })
		}
		// The survey for missing services is made once, beside the watch.
		isSurvey := func(u *url.URL) bool { return u.Path == "/v1/allocations" || u.Path == "/v1/evaluations" }
		ofWatch := slices.DeleteFunc(slices.Clone(requests), isSurvey)
		last := ofWatch[len(ofWatch)-1]
		if !asked("/v1/event/stream") || !asked("/v1/evaluations") || last.Path != "/v1/services" || last.Query().Get("index") != strconv.FormatUint(meta.LastIndex, 10) {
			return fmt.Errorf("at index %d, the last request is %v", meta.LastIndex, last)
		}
		return nil
	})
	return requests
}

func startCountedWatch(t *testing.T) (*rig.Nomad, *relay, *rig.CoreDNS) {
	t.Helper()
	nomad := rig.StartNomad(t, rig.NomadOptions{})
	nomad.Run(t, rig.BulkJob(200, 2))
	r := startRelay(t, nomad.Servers[0])
	return nomad, r, rig.Serve(t, nomad, r.option())
}

func TestCoreChangeCostsAtMostThreeRequestsOnTenConnections(t *testing.T) {
	t.Parallel()
	nomad, r, server := startCountedWatch(t)
	before := awaitRest(t, nomad, r)
	for service := range bulkService(5) {
		_, left := service.shrink(t, nomad)
		server.Await(t, service.dnsName(), dns.TypeA, left...)
		after := awaitRest(t, nomad, r)
		cost, most := after[len(before):], 3
		// An event can come before its change can be read. Then the leader is asked, and may be behind too.
		if slices.ContainsFunc(cost, func(u *url.URL) bool { return !u.Query().Has("stale") }) {
			most++
		}
		if len(cost) > most {
			t.Errorf("the change to %v cost %d requests, starting with %v", service, len(cost), cost[:most+1])
		}
		before = after
	}

	nomad.StopJob(t, rig.Job{ID: "bulk"})
	for service := range bulkService(200) {
		server.Await(t, service.dnsName(), dns.TypeA, rig.NXDomain)
	}
	if _, peak := r.seen(); peak > 10 {
		t.Errorf("%d connections were open at once", peak)
	}
}

// The watch takes such changes from the events alone, so this holds it to what Nomad really sends.
func TestCoreChangeToALargeServiceCostsNoReadOfIt(t *testing.T) {
	t.Parallel()
	const name, usual = "large.service.nomad", "10.1.0.1"
	nomad := rig.StartNomad(t, rig.NomadOptions{})
	job := rig.Job{ID: "large", Services: rig.Instances("large", 256)}
	for i := range job.Services {
		job.Services[i].Address = usual
	}
	nomad.Run(t, job)
	r := startRelay(t, nomad.Servers[0])
	server := rig.Serve(t, nomad, r.option())
	// On a busy machine an event may come so late that it counts as lost.
	rig.Eventually(t, func() error {
		before := awaitRest(t, nomad, r)
		one := rig.Job{ID: "one"}
		for _, address := range []string{"10.2.0.1", "10.2.0.2"} {
			one.Services = []rig.Service{{Name: "large", Address: address, Port: 80}}
			nomad.Run(t, one)
			server.Await(t, name, dns.TypeA, usual, address)
		}
		nomad.StopJob(t, one)
		server.Await(t, name, dns.TypeA, usual)
		if cost := awaitRest(t, nomad, r)[len(before):]; slices.ContainsFunc(cost, func(u *url.URL) bool { return u.Path != "/v1/services" }) {
			return fmt.Errorf("the changes cost %v", cost)
		}
		return nil
	})
}

func TestIdleMinuteCostsAtMostSixRequestsWhateverTheQueries(t *testing.T) {
	t.Parallel()
	nomad, r, server := startCountedWatch(t)
	before := awaitRest(t, nomad, r)
	server.Probe(t, "svc-0.service.nomad", dns.TypeA, "127.1.0.10", "127.1.0.11")
	server.Probe(t, "missing.service.nomad", dns.TypeA, rig.NXDomain)
	time.Sleep(time.Minute) // The minute is what is under test.
	after, _ := r.seen()
	if cost := after[len(before):]; len(cost) > 6 {
		t.Errorf("the minute cost %d requests, starting with %v", len(cost), cost[:7])
	}
}
