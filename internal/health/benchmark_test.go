package health

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// largeRegistry has two registrations in each service, each in an allocation of
// its own, and a hundred on each node.
func largeRegistry(size int) []registry.Service {
	services := make([]registry.Service, size/2)
	for i := range size {
		s := &services[i/2]
		s.Key = serviceKey(fmt.Sprint("s", i/2))
		reg := registration(fmt.Sprintf("%036d", i), group, s.Key.Service, "p")
		reg.Node = fmt.Sprint("node-", i/100)
		s.Registrations = registry.RegistrationsOf(append(s.Registrations.Slice(), reg)...)
	}
	return services
}

func eachSize(b *testing.B, run func(*testing.B, Options, []registry.Service)) {
	b.Helper()
	for _, role := range []string{"alone", "follower"} {
		for _, size := range []int{10_000, 100_000} {
			b.Run(fmt.Sprint(role, "/", size), func(b *testing.B) {
				run(b, Options{Interval: interval, Rate: 50, LocalNode: "node-0", Shared: role == "follower"}, largeRegistry(size))
			})
		}
	}
}

func loaded(opts Options, services []registry.Service) *Monitor {
	m := New(opts)
	for _, s := range services {
		m.Track(s.Key, s.Registrations, true)
	}
	return m
}

// pollOnce does all that a poll takes but the request.
func pollOnce(m *Monitor) {
	p := m.pollers[0]
	a, _ := p.queues[priorityRoutine].Min()
	a.moveTo(nil)
	check := result(a.instances[0].service.key.Service, "success")
	p.finish(&request{alloc: a, began: time.Now(), checks: []registry.Check{check}})
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func BenchmarkMemory(b *testing.B) {
	eachSize(b, func(b *testing.B, opts Options, services []registry.Service) {
		for b.Loop() {
			before := liveHeap()
			m := loaded(opts, services)
			for range m.Stats().Allocations {
				pollOnce(m)
			}
			b.ReportMetric((liveHeap()-before)/float64(2*len(services)), "B/registration")
			runtime.KeepAlive(m)
		}
	})
}

// BenchmarkChange restarts one instance.
func BenchmarkChange(b *testing.B) {
	eachSize(b, func(b *testing.B, opts Options, services []registry.Service) {
		m, s := loaded(opts, services), services[len(services)/2]
		for b.Loop() {
			restarted := s.Registrations.Slice()
			restarted[0].Created++
			s.Registrations = registry.RegistrationsOf(restarted...)
			m.Track(s.Key, s.Registrations, false)
		}
	})
}

func BenchmarkPoll(b *testing.B) {
	eachSize(b, func(b *testing.B, opts Options, services []registry.Service) {
		m := loaded(opts, services)
		for b.Loop() {
			pollOnce(m)
		}
	})
}
