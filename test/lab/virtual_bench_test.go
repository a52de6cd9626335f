//go:build lab

package lab_test

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/test/lab"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// The Redis for direct connections is another, so that the two kinds share no tracked flows.
const virtualPort, secondPort, directPort = 7001, 7002, 7003

// Run it with -benchtime=1x. The first node has the rules, and the second the instances.
func BenchmarkVirtualAddresses(b *testing.B) {
	for _, services := range []int{1000, 10000} {
		b.Run(fmt.Sprint("services=", services), func(b *testing.B) {
			l := lab.Start(b, lab.Options{})
			client, server := l.Nodes[0], l.Nodes[1]
			for _, port := range []int{virtualPort, directPort} {
				server.Start(b, "sh", "-c", fmt.Sprint("exec ", redisServer, "bench --port ", port))
			}
			// Two ports of one allocation would leave a service without a virtual name.
			for _, port := range []int{virtualPort, secondPort} {
				l.Run(b, bulkJob(services, server.IP, port))
			}
			startServer(b, l, client, "bulk", "virtual")
			awaitMetric(b, client, fmt.Sprintf(`virtual_services{cluster="home",state="routed"} %d`, services))

			delays := changeDelays(b, l, client)
			direct, virtual, ratio := connectionRates(b, client, server.IP, virtualAddress(b, client, "svc-0", "bulk"))
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(delays), "change-median-ms")
			b.ReportMetric(slices.Max(delays), "change-max-ms")
			b.ReportMetric(direct, "direct-conn/s")
			b.ReportMetric(virtual, "virtual-conn/s")
			b.ReportMetric(ratio, "virtual/direct")
		})
	}
}

// bulkJob registers svc-0, svc-1 and so on, each with one instance.
func bulkJob(services int, address string, port int) lab.Job {
	return lab.Job{ID: fmt.Sprint("bulk-", port), Namespace: "bulk", Driver: "raw_exec", Script: lab.Idle, Group: fmt.Sprintf(`dynamic "service" {
		for_each = setproduct(range(%d), range(100))
		content {
			provider = "nomad"
			name     = "svc-${service.value[0] * 100 + service.value[1]}"
			address  = %q
			port     = "%d"
		}
	}
	`, services/100, address, port)}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// changeDelays deletes the second instance of some services, and returns the milliseconds
// from each request to Nomad until the kernel announces the transaction.
func changeDelays(b *testing.B, l *lab.Lab, m *lab.Machine) (delays []float64) {
	monitor := nftables.NewMonitor(nftables.WithMonitorEventBuffer(1000))
	var commits chan *nftables.MonitorEvents
	rig.Must(b, m.Do(func() (err error) {
		commits, err = new(nftables.Conn).AddGenerationalMonitor(monitor)
		return err
	}))
	defer monitor.Close()
	for n := range 31 {
		name := fmt.Sprint("svc-", n)
		instances, _, err := l.API.Services().Get(name, &api.QueryOptions{Namespace: "bulk", Filter: fmt.Sprint("Port == ", secondPort)})
		rig.Must(b, err)
		address := virtualAddress(b, m, name, "bulk")
		time.Sleep(300 * time.Millisecond) // Each change comes by itself.
		began := time.Now()
		_, err = l.API.Services().Delete(name, instances[0].ID, &api.WriteOptions{Namespace: "bulk"})
		rig.Must(b, err)
		awaitCommit(b, commits, address)
		delays = append(delays, float64(time.Since(began))/float64(time.Millisecond))
		rig.Must(b, checkReach(m, address, "bench"))
	}
	return delays
}

// awaitCommit passes over other transactions, such as the renewal of the lease.
func awaitCommit(b *testing.B, commits <-chan *nftables.MonitorEvents, address string) {
	isRoute := func(element nftables.SetElement) bool {
		return bytes.HasPrefix(element.Key, netip.MustParseAddr(address).AsSlice())
	}
	for patience := time.After(rig.Patience); ; {
		select {
		case commit := <-commits:
			for _, change := range commit.Changes {
				if elements, _ := change.Data.([]nftables.SetElement); slices.ContainsFunc(elements, isRoute) {
					return
				}
			}
		case <-patience:
			b.Fatalf("the rule of %s did not change", address)
		}
	}
}

// connectionRates returns the medians of rounds that take turns. Each connection sends one PING.
func connectionRates(b *testing.B, m *lab.Machine, directIP, virtualIP string) (direct, virtual, ratio float64) {
	m.Run(b, "echo 1 >/proc/sys/net/ipv4/tcp_tw_reuse")
	rate := func(ip string, port int) float64 {
		out := m.Run(b, `redis-benchmark -h "$1" -p "$2" -k 0 -c 4 -n 10000 -t ping_inline --csv 2>/dev/null | tail -n 1`, ip, strconv.Itoa(port))
		fields, err := csv.NewReader(strings.NewReader(out)).Read()
		rig.Must(b, err)
		perSecond, err := strconv.ParseFloat(fields[1], 64)
		rig.Must(b, err)
		return perSecond
	}
	var directs, virtuals, ratios []float64
	for round := range 15 {
		directs, virtuals = append(directs, rate(directIP, directPort)), append(virtuals, rate(virtualIP, 6379))
		ratios = append(ratios, virtuals[round]/directs[round])
	}
	return median(directs), median(virtuals), median(ratios)
}
