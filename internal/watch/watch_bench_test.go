package watch

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

type benchLog struct{ *testing.B }

func (benchLog) Infof(string, ...any)                  {}
func (l benchLog) Warningf(format string, args ...any) { l.Logf(format, args...) }

// startWatcher returns once all is loaded. The channel then gets the services of each update.
func startWatcher(b *testing.B, cluster *nomadtest.Cluster) (changes <-chan []registry.Service, stop func()) {
	agent := cluster.NewAgent()
	client, err := nomadapi.New(nomadapi.Connection{Addresses: []string{agent.URL}}, nomadapi.Options{Dial: cluster.Dial})
	if err != nil {
		b.Fatal(err)
	}
	ctx, cancel := context.WithCancel(b.Context())
	delivered := make(chan []registry.Service, 1)
	watcher := New(Options{Client: client, ObserveSync: func(SyncKind, time.Duration) {}, Log: benchLog{b}})
	var run sync.WaitGroup
	run.Go(func() {
		watcher.Run(ctx, func(update registry.Update) {
			if len(update.Services) > 0 {
				delivered <- update.Services
			}
		})
	})
	<-delivered
	return delivered, func() {
		cancel()
		run.Wait()
		client.Close()
		agent.Close()
	}
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

// BenchmarkGrowth includes the work of the fake Nomad, which runs in the same process.
func BenchmarkGrowth(b *testing.B) {
	for _, services := range []int{5_000, 50_000} {
		cluster := nomadtest.NewCluster()
		cluster.Fill(services, 2)
		b.Run(fmt.Sprint("load/registrations=", 2*services), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, stop := startWatcher(b, cluster)
				stop()
			}
		})
		b.Run(fmt.Sprint("change/registrations=", 2*services), func(b *testing.B) {
			b.ReportAllocs()
			before := liveHeap()
			changes, stop := startWatcher(b, cluster)
			defer stop()
			held := liveHeap() - before
			for i := 0; b.Loop(); i++ {
				cluster.Set("default", fmt.Sprint("svc-", i%services), registry.Registration{Address: "10.0.0.1"}, registry.Registration{Address: "10.0.0.2"})
				<-changes
			}
			b.ReportMetric(held, "live-MiB")
		})
	}
}
