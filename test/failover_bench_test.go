package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// BenchmarkFailover measures how long a locality's name takes to leave a tier.
// docs/internals/benchmarks.md has the command and the figures.
func BenchmarkFailover(b *testing.B) {
	f := startFederation(b)
	f.home.Run(b, webAt(webOfCluster["home"]))
	f.eu.Run(b, webAt(webOfCluster["eu"]))
	f.us.Run(b, webAt(webOfCluster["us"]))
	server := f.serve(b, f.options(), "locality from-home home us", "locality from-eu eu us", "locality from-us us home")

	port := 80
	for _, tier := range []struct {
		name, next string
		nomad      *rig.Nomad
	}{{"home", "us", f.home}, {"eu", "us", f.eu}, {"us", "home", f.us}} {
		// measure times each round from just before the fault to the first answer from the next tier.
		measure := func(b *testing.B, fault, repair func(rig.T)) {
			name := webIn("from-" + tier.name)
			var times []time.Duration
			for b.Loop() {
				began := time.Now()
				fault(b)
				for server.Check(name, dns.TypeA, webOfCluster[tier.next]) != nil {
					if time.Since(began) > rig.Patience {
						b.Fatalf("%s has not moved", name)
					}
					time.Sleep(time.Millisecond)
				}
				times = append(times, time.Since(began))
				repair(b)
				server.Await(b, name, dns.TypeA, webOfCluster[tier.name])
				awaitClusterState(b, server, tier.name, "current")
			}
			slices.Sort(times)
			b.ReportMetric(0, "ns/op") // It would count the repairs.
			b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
			b.ReportMetric(times[len(times)-1].Seconds()*1000, "max-ms")
		}

		job := webAt(webOfCluster[tier.name])
		b.Run("deregistered/"+tier.name, func(b *testing.B) {
			id := tier.nomad.Registrations(b, job)[0].ID
			measure(b, func(t rig.T) {
				_, err := tier.nomad.API().Services().Delete("web", id, nil)
				rig.Must(t, err)
			}, func(t rig.T) {
				port++ // A change makes the client register again.
				job.Services[0].Port = port
				tier.nomad.Run(t, job)
				id = tier.nomad.Registrations(t, job)[0].ID
			})
		})
		if tier.nomad != f.home {
			agent := tier.nomad.Servers[0]
			b.Run("killed/"+tier.name, func(b *testing.B) { measure(b, agent.Kill, agent.Start) })
			b.Run("frozen/"+tier.name, func(b *testing.B) { measure(b, agent.Freeze, agent.Thaw) })
		}
	}
}
