package replica

import (
	"fmt"
	"testing"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func TestALargerSnapshotMakesHardlyMoreGarbage(t *testing.T) {
	allocations := func(services int) float64 {
		var dump registry.Dump
		for i := range services {
			name := fmt.Sprint("svc-", 100_000+i)
			instances := []registry.Registration{{ID: name + "-a", Tags: []string{"blue"}}, {ID: name + "-b", Address: "10.0.0.1"}}
			dump.Services = append(dump.Services, registry.Service{Key: registry.Key{Namespace: "default", Service: name}, Registrations: registry.RegistrationsOf(instances...)})
			dump.Nodes = append(dump.Nodes, registry.Node{ID: name, Name: name})
		}
		hub := New(dump)
		return testing.AllocsPerRun(1, func() {
			hub.Snapshot("home")(func(wire.Borrowed) bool { return true })
		})
	}
	if small, large := allocations(2000), allocations(10_000); large > small+500 {
		t.Errorf("2,000 services take %.0f allocations, and 10,000 take %.0f", small, large)
	}
}
