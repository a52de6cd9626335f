package nomad

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func (h *harness) fill(services int) {
	all := make([]registry.Service, services)
	for s := range all {
		all[s] = service(fmt.Sprint("svc-", s), at(ipv4(2*s+1), 80, "blue"), at(ipv4(2*s+2), 80, "blue"))
	}
	h.put(0, all...)
}

func (h *harness) startTransfer(zone string) <-chan []dns.RR {
	h.t.Helper()
	batches, err := h.Transfer(zone, 0)
	if err != nil {
		h.t.Fatal(err)
	}
	<-batches
	return batches
}

// isWhole reads the rest of a transfer, and reports whether it has the closing SOA.
func isWhole(batches <-chan []dns.RR) (whole bool) {
	for batch := range batches {
		whole = len(batch) == 1 && batch[0].Header().Rrtype == dns.TypeSOA
	}
	return whole
}

func TestTransferKeepsNoListOfNames(t *testing.T) {
	h := newHarness(t, "nomad")
	h.fill(1000)
	isWhole(h.startTransfer("nomad.")) // The sets that its look-ups make stay with the store.
	before, batches := liveHeap(), h.startTransfer("nomad.")
	for range 10000 {
		<-batches
	}
	if held := liveHeap() - before; held > 64*kibibyte {
		t.Errorf("the transfer holds %d bytes after 10,000 names", held)
	}
	if !isWhole(batches) {
		t.Error("the transfer did not end in the SOA")
	}
	runtime.KeepAlive(h)
}

func TestTransferSendsNoRecordTwice(t *testing.T) {
	h := newHarness(t, "nomad 10.in-addr.arpa", "cluster eu {\nregion eu\n}", "locality dc1 home eu")
	h.put(0, service("gone", at("10.0.0.1", 80), at("10.0.0.1", 82), at("10.0.0.3", 80), at("10.0.0.3", 81)))
	h.put(0, service("gone"))
	for cluster := range 2 {
		h.put(cluster, service("web", at("10.0.0.1", 80, "tcp"), at("10.0.0.1", 81, "blue")), service("api", at("10.0.0.1", 80)))
	}
	h.put(1, service("abroad", at("10.0.0.3", 80)))
	for zone, wanted := range map[string][]string{
		"nomad.":           {"10-0-0-1-82.addr.nomad.", "10-0-0-3-80.addr.nomad.", "abroad.service.default.eu.nomad."},
		"10.in-addr.arpa.": {"1.0.0.10.in-addr.arpa.", "3.0.0.10.in-addr.arpa."},
	} {
		seen := map[string]bool{}
		for batch := range h.startTransfer(zone) {
			for _, record := range batch {
				if seen[record.String()] {
					t.Errorf("sent twice: %s", record)
				}
				seen[record.String()], seen[record.Header().Name] = true, true
			}
		}
		for _, name := range wanted {
			if !seen[name] {
				t.Errorf("not sent: %s", name)
			}
		}
	}
}

func TestTransferGivesUpOnAReaderThatStallsOrCrawls(t *testing.T) {
	for _, row := range []struct {
		name   string
		pauses int
		pause  time.Duration
		whole  bool
	}{
		{name: "slow", pauses: 10, pause: 29 * time.Second, whole: true},
		{name: "stalls", pauses: 1, pause: 31 * time.Second},
		{name: "crawls", pauses: 25, pause: 29 * time.Second},
	} {
		t.Run(row.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHarness(t, "nomad")
				h.fill(100)
				batches := h.startTransfer("nomad.")
				for range row.pauses {
					time.Sleep(row.pause)
					<-batches
				}
				if whole := isWhole(batches); whole != row.whole {
					t.Errorf("ended in the SOA: %t, want %t", whole, row.whole)
				}
			})
		})
	}
}

func TestATransferIsCutOffWhenItHoldsTooManyOldRecords(t *testing.T) {
	for replaced, whole := range map[int]bool{10: true, 100: false} {
		synctest.Test(t, func(t *testing.T) {
			const share = 50 * kibibyte
			h := newHarness(t, "nomad")
			h.Primary.Memory = memory.Open(memory.Transfers, share, log)
			defer h.Primary.Memory.Close()
			h.fill(100)
			batches := h.startTransfer("nomad.")
			for range 20 { // What changes again costs no more.
				h.fill(replaced)
			}
			time.Sleep(2 * time.Second)
			if got := isWhole(batches); got != whole || h.Primary.Memory.Free() != share {
				t.Errorf("with %d services replaced: whole is %t, and %d bytes are free", replaced, got, h.Primary.Memory.Free())
			}
		})
	}
}

func TestOnlySoManyTransfersRunAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, "nomad")
		for range 8 {
			h.startTransfer("nomad.")
		}
		if _, err := h.Transfer("nomad.", 0); !strings.Contains(fmt.Sprint(err), "8 transfers") {
			t.Errorf("the ninth got the error %v", err)
		}
		if batches, err := h.Transfer("nomad.", h.serial()); err != nil || !isWhole(batches) {
			t.Errorf("a secondary that is not behind got no SOA: %v", err)
		}
		time.Sleep(time.Minute)
		if !isWhole(h.startTransfer("nomad.")) {
			t.Error("the stalled transfers kept their places")
		}
	})
}
