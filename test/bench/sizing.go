package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// phase is what the Nomad server did during a stretch of time.
type phase struct {
	took, cpu time.Duration
	requests  map[string]int
}

// sizing measures what watchers cost a real Nomad server, which runs apart from its client.
func (b *bench) sizing() {
	nomad := rig.StartNomad(b, rig.NomadOptions{Servers: 1, Clients: 1})
	services := newServices("svc", b.services, instancesEach)
	nomad.Run(b, registeringJob(services), b.rollingJob(0))
	b.awaitDeployment(nomad, 0)
	b.scoped(func(b *bench) { b.measureWatchers(nomad) })
	b.measureRequests(nomad, services[0])
}

func (b *bench) measureWatchers(nomad *rig.Nomad) {
	pid, watchers := nomad.Servers[0].PID(), newFleet(b, nomad.URL())
	measure := func(name string, work func()) phase {
		b.Logf("%s", name)
		watchers.takeRequests()
		started, before := time.Now(), b.cpuTime(pid)
		work()
		return phase{time.Since(started), b.cpuTime(pid) - before, watchers.takeRequests()}
	}
	rest := func() { time.Sleep(b.rest) }
	update := func(version int) func() {
		return func() {
			nomad.Submit(b, b.rollingJob(version))
			b.awaitDeployment(nomad, version)
			watchers.awaitAgreement(nomad.Registrations(b, b.rollingJob(version)))
		}
	}

	restAlone, updateAlone := measure("no change, no watcher", rest), measure("rolling update, no watcher", update(1))
	memoryAlone := b.peakMemory(pid)
	start := measure("starting the watchers", func() {
		for range b.watchers {
			watchers.add(b.services + 1)
		}
	})
	resting, updating := measure("no change", rest), measure("rolling update", update(2))

	rows := [][]string{{"Phase", "Seconds", "Server CPU, s", "Without watchers, s", "Lists a watcher", "Reads a watcher", "CPU a watcher, ms"}}
	addRow := func(name string, p phase, alone time.Duration) {
		each := func(total float64) string { return figure(total / float64(b.watchers)) }
		rows = append(rows, []string{
			name, figure(p.took.Seconds()), figure(p.cpu.Seconds()), figure(alone.Seconds()),
			each(float64(p.requests["list"])), each(float64(p.requests["service"])), each((p.cpu - alone).Seconds() * 1000),
		})
	}
	addRow("Start, one after another", start, time.Duration(float64(restAlone.cpu)*start.took.Seconds()/restAlone.took.Seconds()))
	addRow("No change", resting, restAlone.cpu)
	addRow(fmt.Sprintf("Rolling update of %d allocations", b.rollout), updating, updateAlone.cpu)
	b.table(fmt.Sprintf("%d watchers of %d services on one Nomad server", b.watchers, b.services), rows...)
	b.table("The server's memory", []string{"Watchers", "Peak memory, MiB"},
		[]string{"0", figure(memoryAlone)}, []string{strconv.Itoa(b.watchers), figure(b.peakMemory(pid))})
}

// measureRequests times single requests, to show how their cost follows the number of registrations.
func (b *bench) measureRequests(nomad *rig.Nomad, small service) {
	const repeats, largeServices = 30, 7
	client, err := nomadapi.New(nomadapi.Connection{Addresses: []string{nomad.URL()}}, nomadapi.Options{})
	rig.Must(b, err)
	defer client.Close()
	rows := [][]string{{"Request", "Registrations", "Server CPU, ms"}}
	measure := func(name string, registrations int, request func() error) {
		var cpu series
		for range b.trials {
			before := b.cpuTime(nomad.Servers[0].PID())
			for range repeats {
				rig.Must(b, request())
			}
			cpu.add((b.cpuTime(nomad.Servers[0].PID()) - before).Seconds() * 1000 / repeats)
		}
		rows = append(rows, []string{name, figure(float64(registrations)), cpu.String()})
	}
	list := func() error {
		_, _, err := client.List(context.Background(), nomadapi.AllNamespaces, registry.Selection{}, nomadapi.Read{Stale: true})
		return err
	}
	read := func(name string) func() error {
		return func() error {
			_, _, err := client.Get(context.Background(), registry.Key{Namespace: "default", Service: name}, "", nomadapi.Read{Stale: true})
			return err
		}
	}

	registrations := b.services*instancesEach + b.rollout
	measure("List", registrations, list)
	measure("Read a service", instancesEach, read(small.name))
	large := rig.Job{ID: "large"}
	for i := range largeServices {
		large.Services = append(large.Services, rig.Instances(fmt.Sprint("large-", i), b.services)...)
	}
	nomad.Run(b, large)
	measure("List", registrations+len(large.Services), list)
	measure("Read a service", b.services, read(large.Services[0].Name))
	b.table("One request", rows...)
}

const rollingService = "rolling"

// rollingJob is replaced one allocation at a time when its version changes.
func (b *bench) rollingJob(version int) rig.Job {
	return rig.Job{
		ID: rollingService, Count: b.rollout, Meta: map[string]string{"version": strconv.Itoa(version)},
		Services: []rig.Service{{Name: rollingService, PortLabel: "http"}},
		Edit: func(job *api.Job) {
			job.Update = &api.UpdateStrategy{MaxParallel: new(1), MinHealthyTime: new(500 * time.Millisecond), HealthCheck: new("task_states")}
		},
	}
}

func (b *bench) awaitDeployment(nomad *rig.Nomad, version int) {
	var index uint64
	rig.Eventually(b, func() error {
		// A blocking query, since polling would add to the server's time.
		deployments, meta, err := nomad.API().Jobs().Deployments(rollingService, false, &api.QueryOptions{WaitIndex: index, WaitTime: 10 * time.Second})
		if err != nil {
			return err
		}
		if index = meta.LastIndex; !slices.ContainsFunc(deployments, func(d *api.Deployment) bool {
			return d.JobVersion == uint64(version) && d.Status == api.DeploymentStatusSuccessful
		}) {
			return fmt.Errorf("version %d is not deployed", version)
		}
		return nil
	})
}
