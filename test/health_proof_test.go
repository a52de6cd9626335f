package e2e

import (
	"fmt"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const apiRequestsMetric = "coredns_nomad_api_requests_total"

func onlyTheDeadPortIsWithheld(t *testing.T, nomad *rig.Nomad, server *rig.CoreDNS) {
	first, second, unchecked := startCheckedBackend(t, 15, true), startCheckedBackend(t, 16, true), startCheckedBackend(t, 17, true)
	// The checks have one name, so only their IDs tell the results apart.
	job := rig.Job{ID: "ports", Services: []rig.Service{first.service("ports"), second.service("ports"), unchecked.service("ports")}}
	job.Services[1].Checks[0].Path = "/second"
	job.Services[2].Checks = nil
	nomad.Run(t, job)
	const name = "ports.service.nomad"
	server.Await(t, name, dns.TypeA, first.ip, second.ip, unchecked.ip)

	second.passing.Store(false)
	server.Await(t, name, dns.TypeA, first.ip, unchecked.ip)
	first.passing.Store(false)
	server.Await(t, name, dns.TypeA, unchecked.ip)
	second.passing.Store(true)
	server.Await(t, name, dns.TypeA, second.ip, unchecked.ip)

	job.Services[0].Checks, job.Services[2].Checks = nil, rig.HTTPCheck("/moved")
	unchecked.passing.Store(false)
	nomad.Run(t, job)
	server.Await(t, name, dns.TypeA, first.ip, second.ip)
}

func oneCheckedPortOfTwoIsWithheld(t *testing.T, nomad *rig.Nomad, _ *rig.CoreDNS) {
	checked, unchecked := startCheckedBackend(t, 18, false), startCheckedBackend(t, 19, true)
	job := rig.Job{ID: "pair", Services: []rig.Service{checked.service("pair"), unchecked.service("pair")}}
	job.Services[0].Checks[0].Path = "/${NOMAD_ALLOC_INDEX}" // so its ID cannot be foreseen
	job.Services[1].Checks = nil
	nomad.Run(t, job)
	server := rig.Serve(t, nomad, quickHealth, `filter "JobID == \"pair\""`)
	server.Await(t, "pair.service.nomad", dns.TypeA, unchecked.ip)
	server.Probe(t, "pair.service.nomad", dns.TypeA, unchecked.ip).WaitForMore(t, threePolls)
	if reads := server.Metric(t, apiRequestsMetric, "endpoint=allocation"); reads != 1 {
		t.Errorf("the job was read %v times, want once", reads)
	}
}

// The filter hides a task's failing service. Its result fits, by its variable,
// the task's other service, and by its name the group's.
func hiddenServiceSparesItsNeighbours(t *testing.T, nomad *rig.Nomad, _ *rig.CoreDNS) {
	backends := map[string]*checkedBackend{"named": startCheckedBackend(t, 20, false), "variable": startCheckedBackend(t, 21, false)}
	job := rig.Job{ID: "hidden", Services: []rig.Service{
		{Name: "hid-group", Address: "10.2.0.1"},
		{Name: "hid-task", Address: "10.2.0.2"},
		{Name: "hid-group", Address: backends["named"].ip, PortLabel: "named", Checks: rig.HTTPCheck("/")},
		{Name: "hid-${ROLE}", Address: backends["variable"].ip, PortLabel: "variable", Checks: rig.HTTPCheck("/")},
	}}
	job.Edit = func(spec *api.Job) {
		moveServicesToTask(spec, 1)
		pinPorts(spec, backends)
		spec.TaskGroups[0].Tasks[0].Env = map[string]string{"ROLE": "role"}
	}
	nomad.Run(t, job)
	awaitCheckStatus(t, nomad, job, "failure")
	server := rig.Serve(t, nomad, quickHealth, `filter "JobID == \"hidden\" and Port == 0"`)
	server.Probe(t, "hid-group.service.nomad", dns.TypeA, "10.2.0.1")
	server.Probe(t, "hid-task.service.nomad", dns.TypeA, "10.2.0.2").WaitForMore(t, threePolls)
	if polls := server.Metric(t, healthPollsMetric); polls == 0 {
		t.Error("the allocation was never polled")
	}
}

func TestRegistrationThatOutlivesItsAllocationIsWithheld(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{Servers: 1, Clients: 1, ServerHCL: `server { heartbeat_grace = "5m" }`})
	backend := startCheckedBackend(t, 1, true)
	purged, kept := rig.Job{ID: "purged", Services: []rig.Service{backend.service("purged")}}, rig.Job{ID: "kept", Services: []rig.Service{backend.service("kept")}}
	nomad.Run(t, purged, kept)
	awaitCheckStatus(t, nomad, purged, "success")
	awaitCheckStatus(t, nomad, kept, "success")
	alloc := nomad.Registrations(t, purged)[0].AllocID
	server := rig.Serve(t, nomad, quickHealth, "explain")
	// Its polls are a 404 too, but that proves nothing.
	server.Probe(t, "kept.service.nomad", dns.TypeA, backend.ip)

	nomad.Clients[0].Kill(t)
	server.WaitForLog(t, "Cannot read the checks")
	_, _, err := nomad.API().Jobs().Deregister(purged.ID, true, nil)
	rig.Must(t, err)
	rig.Eventually(t, func() error {
		rig.Must(t, nomad.API().System().GarbageCollect())
		if _, _, err := nomad.API().Allocations().Info(alloc, nil); err == nil {
			return fmt.Errorf("allocation %s has not been collected", alloc)
		}
		return nil
	})
	if left, _, err := nomad.API().Services().Get("purged", nil); err != nil || len(left) != 1 {
		t.Fatalf("Nomad lists %v, %v: want the registration to outlive its allocation", left, err)
	}
	server.Await(t, "purged.service.nomad", dns.TypeA, rig.NXDomain)
	awaitWhy(t, server, "purged.service.nomad", "withheld: its allocation has ended")
	server.AwaitMetric(t, 1, healthUnreadableMetric)
	if blamed := server.LogLines("read-job"); len(blamed) > 0 {
		t.Errorf("the log blames the token: %q", blamed)
	}
}
