package e2e

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// expectChecksFollowedWithoutServers stops the server, and leaves it so. The DNS server must be on the agent's node.
func expectChecksFollowedWithoutServers(t *testing.T, nomad *rig.Nomad, agent *rig.Agent, server rig.DNS) {
	t.Helper()
	const name, hostAddress = "checked.service.nomad", "127.0.0.1"
	dies, recovers := startCheckedBackend(t, 1, false), startCheckedBackend(t, 2, false)
	tcp := rig.Job{ID: "tcp", Node: agent, Services: []rig.Service{
		{Name: "checked", PortLabel: "p", Checks: []api.ServiceCheck{{Type: "tcp", Interval: time.Second, Timeout: 5 * time.Second}}},
	}}
	nomad.Run(t, tcp,
		rig.Job{ID: "dies", Node: agent, Services: []rig.Service{dies.service("checked")}},
		rig.Job{ID: "recovers", Node: agent, Services: []rig.Service{recovers.service("checked")}})
	awaitCheckStatus(t, nomad, tcp, "failure")
	listener, err := net.Listen("tcp", rig.Loopback(nomad.Registrations(t, tcp)[0].Port))
	rig.Must(t, err)
	defer listener.Close()
	dies.passing.Store(true)
	server.Await(t, name, dns.TypeA, hostAddress, dies.ip)

	nomad.Servers[0].Kill(t)
	began := time.Now()
	dies.passing.Store(false)
	recovers.passing.Store(true)
	server.Await(t, name, dns.TypeA, hostAddress, recovers.ip)
	t.Logf("followed after %s", time.Since(began))
	rig.Must(t, listener.Close())
	server.Await(t, name, dns.TypeA, recovers.ip)
}

func TestInstancesOnADisconnectedNodeLeaveButEmptyNoName(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{Servers: 1, Clients: 2, ServerHCL: "server {\nheartbeat_grace = \"12s\"\nmin_heartbeat_ttl = \"1s\"\n}"})
	edge := nomad.Clients[0]
	stay := func(job *api.Job) {
		job.TaskGroups[0].Disconnect = &api.DisconnectStrategy{LostAfter: new(time.Hour), Replace: new(false)}
	}
	nomad.Run(t,
		rig.Job{ID: "edge", Node: edge, Edit: stay, Services: []rig.Service{{Name: "web", Address: "10.0.0.1", Port: 80}, {Name: "only", Address: "10.0.0.1", Port: 81}}},
		rig.Job{ID: "core", Node: nomad.Clients[1], Edit: stay, Services: []rig.Service{{Name: "web", Address: "10.0.0.2", Port: 80}}})
	server := rig.Serve(t, nomad, "health", "node_names", "explain")
	server.Await(t, "web.service.nomad", dns.TypeA, "10.0.0.1", "10.0.0.2")
	server.Probe(t, "only.service.nomad", dns.TypeA, "10.0.0.1")

	rig.Eventually(t, func() error { // Or Nomad would call the node down.
		allocs, _, err := nomad.API().Jobs().Allocations("edge", false, nil)
		if err == nil && allocs[0].ClientStatus != api.AllocClientStatusRunning {
			return errors.New("the allocation does not run yet")
		}
		return err
	})
	edge.Freeze(t)
	server.Await(t, "web.service.nomad", dns.TypeA, "10.0.0.2")
	awaitWhy(t, server, "web.service.nomad", "its node is disconnected")
	edge.Thaw(t)
	server.Await(t, "web.service.nomad", dns.TypeA, "10.0.0.1", "10.0.0.2")
}
