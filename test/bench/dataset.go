package main

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const (
	instancesEach = 3
	// maxServices keeps every name and address at one length, and so every reply at one size.
	maxServices = 10000
	servicePort = 28080
)

// service is a name and where its instances are.
type service struct {
	name      string
	instances []netip.AddrPort
}

// newServices returns prefix-0000, prefix-0001 and so on. No two instances share an endpoint.
func newServices(prefix string, count, instances int) []service {
	services := make([]service, count)
	for s := range services {
		services[s].name = fmt.Sprintf("%s-%04d", prefix, s)
		for i := range instances {
			ip := [4]byte{byte(100 + i/100), byte(100 + i%100), byte(100 + s/100), byte(100 + s%100)}
			services[s].instances = append(services[s].instances, netip.AddrPortFrom(netip.AddrFrom4(ip), servicePort))
		}
	}
	return services
}

// registeringJob registers the services in a real Nomad.
func registeringJob(services []service) rig.Job {
	job := rig.Job{ID: "bench"}
	for _, s := range services {
		for _, instance := range s.instances {
			job.Services = append(job.Services, rig.Service{
				Name: s.name, Address: instance.Addr().String(), Port: int(instance.Port()), Tags: []string{"http", "blue"},
			})
		}
	}
	return job
}

// registrations returns the instances as Nomad would hold them, each in a new allocation.
func (s service) registrations() []registry.Registration {
	registrations := make([]registry.Registration, len(s.instances))
	for i, instance := range s.instances {
		alloc := newUUID()
		registrations[i] = registry.Registration{
			ID: "_nomad-task-" + alloc + "-group-backend-" + s.name + "-http", Job: "job-" + s.name, Alloc: alloc,
			Node: newUUID(), Datacenter: "dc1", Tags: []string{"http", "blue"},
			Address: instance.Addr().String(), Port: int(instance.Port()),
		}
	}
	return registrations
}

func newUUID() string {
	hex := fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64())
	return hex[:8] + "-" + hex[8:12] + "-" + hex[12:16] + "-" + hex[16:20] + "-" + hex[20:]
}

// replaceOne gives the first instance a new allocation and port, as a step of a rolling update does.
func replaceOne(registrations []registry.Registration, port int) []registry.Registration {
	registrations = slices.Clone(registrations)
	first, alloc := &registrations[0], newUUID()
	first.ID, first.Alloc, first.Port = strings.Replace(first.ID, first.Alloc, alloc, 1), alloc, port
	return registrations
}

// patchOne is replaceOne as a follower learns of it.
func patchOne(registrations registry.Registrations, port int) registry.Registrations {
	first := *registrations.At(0)
	return registrations.Patch(replaceOne([]registry.Registration{first}, port), []string{first.ID})
}

// startFakeNomad is for sizes and rates of change at which a real Nomad would take the cores from what is measured.
func (b *bench) startFakeNomad(services []service) (cluster *nomadtest.Cluster, url string) {
	cluster = nomadtest.NewCluster()
	for _, s := range services {
		cluster.Set("default", s.name, s.registrations()...)
	}
	agent := cluster.NewAgent()
	b.Cleanup(agent.Close)
	url, err := agent.Listen()
	rig.Must(b, err)
	return cluster, url
}
