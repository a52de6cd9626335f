package virtual

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

var wholeRange = netip.MustParsePrefix("244.0.0.0/6")

// forgetfulKernel takes no memory.
type forgetfulKernel struct{ *fakeKernel }

func (forgetfulKernel) update(_, _ rules, _ []address) error { return nil }

// BenchmarkMemory compares what the budget counts with what is taken, in the shipped job's
// share. Run it as root, with version 1 of control groups and -benchtime=1x.
func BenchmarkMemory(b *testing.B) {
	for _, shape := range []struct{ services, instances, ports int }{{50000, 2, 0}, {1000, 100, 0}, {1000, 1, maxPorts}} {
		b.Run(fmt.Sprintf("services=%d/instances=%d/ports=%d", shape.services, shape.instances, shape.ports), func(b *testing.B) {
			var instances []string
			for port := range shape.instances {
				instances = append(instances, fmt.Sprint("10.0.0.1:", port+1, portTags(shape.ports)))
			}
			var services []registry.Service
			for n := range shape.services {
				services = append(services, serviceOf(fmt.Sprint("service-", n), instances...))
			}
			w := newWorld(b, "")
			w.register(services...)
			for _, service := range services { // The catalog makes a set when it is first asked, and counts that itself.
				w.live.Current().Service(view.VirtualName{Key: service.Key})
			}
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
			measureKernel(b, r.answers.Load().rules)
		})
	}
}

func heapBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// measureKernel writes the rules from a thread with a network namespace and a control group of its own.
func measureKernel(b *testing.B, all rules) {
	runtime.LockOSThread() // It ends with the goroutine.
	rig.Must(b, unix.Unshare(unix.CLONE_NEWNET))
	groups, err := os.ReadFile("/proc/self/cgroup")
	rig.Must(b, err)
	_, own, _ := strings.Cut(string(groups), ":memory:")
	own, _, _ = strings.Cut(own, "\n")
	group, err := os.MkdirTemp("/sys/fs/cgroup/memory"+own, "rules")
	rig.Must(b, err)
	join := func(group string) { rig.Must(b, os.WriteFile(group+"/tasks", []byte("0"), 0)) }
	join(group)
	defer func() {
		join(filepath.Dir(group))
		rig.Must(b, os.Remove(group))
	}()

	ours := newTable(wholeRange)
	rig.Must(b, ours.replace(all))
	before := threadTime(b)
	rig.Must(b, ours.audit())
	b.ReportMetric(float64((threadTime(b) - before).Milliseconds()), "audit-cpu-ms")
	ours.close()
	text, err := os.ReadFile(group + "/memory.kmem.usage_in_bytes")
	rig.Must(b, err)
	bytes, err := strconv.Atoi(strings.TrimSpace(string(text)))
	rig.Must(b, err)
	b.ReportMetric(float64(bytes)/(1<<20), "kernel-MiB")
}

func threadTime(b *testing.B) time.Duration {
	var spent unix.Timespec
	rig.Must(b, unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &spent))
	return time.Duration(spent.Nano())
}
