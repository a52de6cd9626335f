package virtual

import (
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

var wholeRange = netip.MustParsePrefix("244.0.0.0/6")

// forgetfulKernel takes no memory.
type forgetfulKernel struct{ *fakeKernel }

func (forgetfulKernel) update(_, _ rules, _ []address) error { return nil }

// BenchmarkMemory compares what the budget counts with what is taken, in the shipped job's
// share. Run it as root on a quiet machine, with -benchtime=1x.
func BenchmarkMemory(b *testing.B) {
	for _, shape := range []struct{ services, instances, ports int }{{50000, 2, 0}, {1000, 100, 0}, {1000, 1, maxPorts}} {
		b.Run(fmt.Sprintf("services=%d/instances=%d/ports=%d", shape.services, shape.instances, shape.ports), func(b *testing.B) {
			var tags string
			for port := range shape.ports {
				tags += fmt.Sprint(" dns.port=", port+1)
			}
			var instances []string
			for port := range shape.instances {
				instances = append(instances, fmt.Sprint("10.0.0.1:", port+1, tags))
			}
			var services []registry.Service
			for n := range shape.services {
				services = append(services, serviceOf(fmt.Sprint("service-", n), instances...))
			}
			w := newWorld(b, "")
			w.register(services...)
			w.limit(memory.Limit(256 << 20).Share(memory.Virtual))

			before := heapBytes()
			r, _ := w.start(forgetfulKernel{&fakeKernel{rules: newRules()}}, wholeRange)
			rig.Eventually(b, func() error {
				if stats := r.Stats(); stats.Services[Routed] < shape.services-10 {
					return fmt.Errorf("%+v, with %+v", stats, usage())
				}
				return nil
			})
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(usage().Used)/(1<<20), "counted-MiB")
			b.ReportMetric(float64(heapBytes()-before)/(1<<20), "heap-MiB")
			b.ReportMetric(float64(kernelBytesFor(b, r.answers.Load().rules))/(1<<20), "kernel-MiB")
		})
	}
}

func heapBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// kernelBytesFor writes the rules in a network namespace that ends with the goroutine's thread.
func kernelBytesFor(b *testing.B, all rules) int {
	runtime.LockOSThread()
	rig.Must(b, unix.Unshare(unix.CLONE_NEWNET))
	used := func() (bytes int) {
		info, err := os.ReadFile("/proc/meminfo")
		rig.Must(b, err)
		for line := range strings.Lines(string(info)) {
			var field string
			var kiB int
			if _, _ = fmt.Sscan(line, &field, &kiB); field == "SUnreclaim:" || field == "VmallocUsed:" {
				bytes += kiB << 10
			}
		}
		return bytes
	}
	ours, before := newTable(wholeRange), used()
	defer ours.close()
	rig.Must(b, ours.replace(all))
	return used() - before
}
