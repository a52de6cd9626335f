package catalog

import (
	"fmt"
	"testing"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// BenchmarkOneChangedInstance includes the next look-ups of the service, and of its half in a datacenter.
func BenchmarkOneChangedInstance(b *testing.B) {
	for _, size := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			log := &recorder{}
			store := NewStore(Inputs{Hostnames: hostRecorder{log}, Log: log})
			web := altered(largeService("web", size), func(i int, r *registry.Registration) {
				r.Node, r.Job, r.Tags = fmt.Sprint("node-", i), "job", []string{"http", "blue"}
			})
			store.put(web)
			selector := &names.Selector{Namespace: "default", Service: "web"}
			for n := 1; b.Loop(); n++ {
				changed := *web.Registrations.At(n * 37 % size)
				changed.Port ^= 1
				web.Registrations = web.Registrations.Patch([]registry.Registration{changed}, nil)
				store.put(web)
				store.Snapshot().Find(selector, Place{})
				store.Snapshot().Find(selector, Place{Datacenter: "dc1"})
			}
		})
	}
}
