package status_test

import (
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/status"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// largeWorld has 100,000 registrations, two to a service, and a tenth of the services down.
func largeWorld(b *testing.B) *world {
	w := newWorld(b)
	w.check(failing, "10.0.0.1", "10.0.0.2")
	w.put(slices.Concat(services("down", 5000, "10.0.0.1", "10.0.0.2"), services("up", 45000, "10.0.0.3", "10.0.0.4"))...)
	return w
}

func BenchmarkLargeRegistry(b *testing.B) {
	w := largeWorld(b)
	for name, build := range map[string]func(){
		"home":    func() { w.get("/", http.StatusOK) },
		"service": func() { w.get("/services/down/s00001", http.StatusOK) },
		"series":  func() { status.Brief(w.Source).Clusters[0].Tallies(1500) },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				build()
			}
		})
	}
}

// BenchmarkQueriesBesideThePage times look-ups over loopback, alone and while a client reloads
// the home page without a pause. With -cpu=1 they share a thread, as in the job.
func BenchmarkQueriesBesideThePage(b *testing.B) {
	w := largeWorld(b)
	server, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	defer server.Close()
	go func() {
		for buffer := make([]byte, 512); ; {
			n, from, err := server.ReadFrom(buffer)
			if err != nil {
				return
			}
			w.Live.Current().Find(&view.Result{}, &w.Options.Zones[0], string(buffer[:n]), true)
			_, _ = server.WriteTo(buffer[:n], from)
		}
	}()
	b.Run("alone", func(b *testing.B) { timeQueries(b, server.LocalAddr()) })
	b.Run("reloading", func(b *testing.B) {
		var (
			reading sync.WaitGroup
			stopped atomic.Bool
		)
		reading.Go(func() {
			for !stopped.Load() {
				w.get("/", http.StatusOK)
			}
		})
		timeQueries(b, server.LocalAddr())
		stopped.Store(true)
		reading.Wait()
	})
}

func timeQueries(b *testing.B, server net.Addr) {
	conn, err := net.Dial("udp", server.String())
	if err != nil {
		b.Fatal(err)
	}
	defer conn.Close()
	var took []time.Duration
	for name := []byte("s00001.service.up.nomad."); b.Loop(); {
		// From when it is due, since this client too may have to wait for the thread.
		began := time.Now().Add(time.Millisecond)
		time.Sleep(time.Until(began))
		_, _ = conn.Write(name)
		if _, err := conn.Read(name); err != nil {
			b.Fatal(err)
		}
		took = append(took, time.Since(began))
	}
	slices.Sort(took)
	b.ReportMetric(float64(took[len(took)/2].Microseconds()), "median-µs")
	b.ReportMetric(float64(took[len(took)*99/100].Microseconds()), "p99-µs")
}
