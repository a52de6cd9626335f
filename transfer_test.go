package nomad

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func (h *harness) serial() uint32 { return h.ask("nomad", dns.TypeSOA).Answer[0].(*dns.SOA).Serial }

// transferWhile returns the records that follow the opening SOA of an AXFR, one a
// line, and calls meanwhile before it reads any of them.
func (h *harness) transferWhile(meanwhile func()) string {
	h.t.Helper()
	batches, err := h.Transfer("Nomad.", 0)
	if err != nil {
		h.t.Fatal(err)
	}
	<-batches
	meanwhile()
	var lines []string
	for batch := range batches {
		for _, rr := range batch {
			lines = append(lines, rr.String())
		}
	}
	return strings.Join(lines, "\n")
}

func staleFromNow() registry.Status {
	status := loaded
	status.StaleSince = time.Now()
	return status
}

func TestTransferComesFromOneSnapshot(t *testing.T) {
	h := newHarness(t, "nomad")
	h.put(0, service("web", at("10.0.0.1", 80)))
	zone := h.transferWhile(func() { h.put(0, service("web", at("10.0.0.2", 80))) })
	if !strings.Contains(zone, "\t10.0.0.1") || strings.Contains(zone, "10-0-0-2") || !strings.Contains(zone, "\tSOA\t") {
		t.Errorf("want the whole zone as it was when the transfer began:\n%s", zone)
	}
}

func TestTransferHoldsBothFamiliesBehindAnAlias(t *testing.T) {
	h := newHarness(t, "nomad")
	h.put(0, service("web", at("10.0.0.1", 80), at("2001:db8::1", 80)), service("alias", at("web.service.nomad", 81)))
	zone := h.transferWhile(func() {})
	for _, want := range []string{"A\t10.0.0.1", "AAAA\t2001:db8::1", "SRV\t1 1 81 web.service.nomad."} {
		if !strings.Contains(zone, "alias.service.default.nomad.\t5\tIN\t"+want) {
			t.Errorf("the alias lacks %q:\n%s", want, zone)
		}
	}
}

func TestTransferDuringWhichTheDataExpiresHasNoHoles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, "nomad", "max_stale 10s")
		h.put(0, service("web", at("10.0.0.1", 80)))
		h.setStatus(0, staleFromNow())
		if zone := h.transferWhile(func() { time.Sleep(11 * time.Second) }); !strings.Contains(zone, "web.service.default.nomad.\t5\tIN\tA\t10.0.0.1") {
			t.Errorf("a secondary would take this for the whole zone:\n%s", zone)
		}
		if _, err := h.Transfer("nomad.", 0); err == nil {
			t.Error("expired data was transferred")
		}
	})
}

func TestSerialRisesWhenTimeAloneChangesTheRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, "nomad", "cluster eu {\nregion eu\nmax_stale 1m\n}")
		serials := []uint32{h.serial()}
		h.setStatus(1, staleFromNow())
		if serial := h.serial(); serial != serials[0] {
			t.Errorf("going stale changes no record, but the serial went from %d to %d", serials[0], serial)
		}
		// eu is demoted, eu expires, and the serial itself grows old.
		for _, wait := range []time.Duration{30 * time.Second, time.Minute, 10 * time.Minute} {
			time.Sleep(wait)
			serials = append(serials, h.serial())
		}
		if !slices.IsSorted(serials) || len(slices.Compact(slices.Clone(serials))) != len(serials) {
			t.Errorf("got the serials %d, want each above the last", serials)
		}
	})
}

func TestBurstOfChangesIsOneNotify(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, "nomad")
		var sent atomic.Int32
		go h.Primary.Notify(t.Context(), func(zone string) error {
			sent.Add(1)
			return errors.New("no secondary accepts " + zone)
		}, quietLog{})
		time.Sleep(time.Minute + time.Second/10)
		atRest := sent.Load()
		for i := range 100 {
			h.put(0, service("web", at(ipv4(i+1), 80)))
			time.Sleep(time.Second / 200)
		}
		time.Sleep(time.Minute)
		if atRest != 1 || sent.Load() != 2 {
			t.Errorf("%d NOTIFYs at the start and %d after the burst, want 1 and 2", atRest, sent.Load())
		}
	})
}
