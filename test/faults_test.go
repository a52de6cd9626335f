package e2e

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// patientServers keeps nodes up through an outage of the servers, so that no
// registration goes for a reason of Nomad's own.
const patientServers = `server { heartbeat_grace = "10m" }`

// drill is a cluster to break. Its service "steady" never changes, and is under
// continuous queries at every CoreDNS. Its service "shrinking" is there to show
// that they still follow Nomad.
type drill struct {
	nomad     *rig.Nomad
	servers   []*rig.CoreDNS
	prober    *rig.Prober // of the latest server
	shrinking []string    // addresses
}

var drillJob = rig.Job{
	ID:       "drill",
	Services: append(rig.Instances("shrinking", 5), rig.Service{Name: "steady", Address: "10.9.9.9", Port: 80}),
}

func startDrill(t *testing.T, options rig.NomadOptions) *drill {
	t.Helper()
	options.Clients, options.ServerHCL = 1, cmp.Or(options.ServerHCL, patientServers)
	d := &drill{nomad: rig.StartNomad(t, options)}
	d.nomad.Run(t, drillJob)
	for _, service := range drillJob.Services[:5] {
		d.shrinking = append(d.shrinking, service.Address)
	}
	return d
}

// serve starts a CoreDNS that asks the agents in turn.
func (d *drill) serve(t *testing.T, agents ...*rig.Agent) *rig.CoreDNS {
	t.Helper()
	var urls []string
	for _, agent := range agents {
		urls = append(urls, agent.URL)
	}
	server := rig.Serve(t, d.nomad, "address "+strings.Join(urls, " "))
	server.Await(t, "shrinking.service.nomad", dns.TypeA, d.shrinking...)
	server.Await(t, "steady.service.nomad", dns.TypeA, "10.9.9.9")
	d.prober = server.Probe(t, "steady.service.nomad", dns.TypeA, "10.9.9.9")
	d.servers = append(d.servers, server)
	return server
}

// settle lets the plugin's pause between two lists pass, so that the fault that
// follows hits a blocking query.
func (d *drill) settle(t *testing.T) {
	t.Helper()
	d.prober.WaitForMore(t, 100)
}

// shrink deletes an instance. That takes only the servers, so it does not wait
// for the client to find them again.
func (d *drill) shrink(t *testing.T) {
	t.Helper()
	gone := d.shrinking[0]
	d.shrinking = d.shrinking[1:]
	rig.Eventually(t, func() error {
		services := d.nomad.API().Services()
		registrations, _, err := services.Get("shrinking", nil)
		for _, registration := range registrations {
			if registration.Address == gone {
				_, err = services.Delete("shrinking", registration.ID, nil)
			}
		}
		return err
	})
}

// awaitCurrent waits until the servers have caught up, and say so.
func (d *drill) awaitCurrent(t *testing.T, servers ...*rig.CoreDNS) {
	t.Helper()
	for _, server := range servers {
		server.Await(t, "shrinking.service.nomad", dns.TypeA, d.shrinking...)
		awaitStaleness(t, server, false)
	}
}

func (d *drill) expectRecovery(t *testing.T) {
	t.Helper()
	d.shrink(t)
	d.awaitCurrent(t, d.servers...)
}

func awaitStaleness(t *testing.T, server *rig.CoreDNS, want bool) {
	t.Helper()
	rig.Eventually(t, func() error {
		if reply := server.Query(t, "steady.service.nomad", dns.TypeA); rig.IsStale(reply) != want {
			return fmt.Errorf("want Stale Answer to be %v:\n%v", want, reply)
		}
		return nil
	})
}

func otherServers(nomad *rig.Nomad, but *rig.Agent) []*rig.Agent {
	return slices.DeleteFunc(slices.Clone(nomad.Servers), func(agent *rig.Agent) bool { return agent == but })
}

func TestLeaderKilled(t *testing.T) {
	t.Parallel()
	d := startDrill(t, rig.NomadOptions{Servers: 3})
	leader := d.nomad.Leader(t)
	followers := otherServers(d.nomad, leader)
	d.serve(t, leader, followers[0])
	d.serve(t, followers[1])
	d.serve(t, d.nomad.Clients[0])

	d.settle(t)
	leader.Kill(t)
	d.expectRecovery(t)
	leader.Start(t)
	d.expectRecovery(t)
}

func TestQuorumLost(t *testing.T) {
	t.Parallel()
	d := startDrill(t, rig.NomadOptions{Servers: 3})
	survivor := otherServers(d.nomad, d.nomad.Leader(t))[0]
	d.serve(t, survivor)
	d.serve(t, d.nomad.Clients[0])

	d.settle(t)
	for _, server := range otherServers(d.nomad, survivor) {
		server.Kill(t)
	}
	rig.Eventually(t, func() error {
		if _, _, err := survivor.API().Services().List(nil); err == nil || !strings.Contains(err.Error(), "No cluster leader") {
			return fmt.Errorf("the survivor has not missed its leader: %w", err)
		}
		return nil
	})
	d.serve(t, survivor) // one that starts now can use what the survivor knows

	d.nomad.Start(t)
	d.expectRecovery(t)
}

// With no quorum a restarted server cannot replay its log, and says for as long
// as that lasts that there are no services.
func TestServerRestartedWithEmptyState(t *testing.T) {
	t.Parallel()
	d := startDrill(t, rig.NomadOptions{Servers: 3})
	asked := d.nomad.Servers[0]
	running := d.serve(t, asked)

	for _, server := range d.nomad.Servers {
		server.Kill(t)
	}
	awaitStaleness(t, running, true)
	asked.Start(t)
	if list, _, err := asked.API().Services().List(&api.QueryOptions{AllowStale: true}); err != nil || len(list) > 0 {
		t.Fatalf("Nomad was expected to claim that it has no services, but said %v, %v", list, err)
	}
	cold := rig.StartCoreDNS(t, rig.CoreDNSOptions{Corefile: rig.Corefile("address "+asked.URL, "startup_timeout 100ms")})
	neverDenied := rig.Probe(t, func() error {
		if err := cold.Check("steady.service.nomad", dns.TypeA, rig.ServFail); err == nil {
			return nil
		}
		return cold.Check("steady.service.nomad", dns.TypeA, "10.9.9.9")
	})
	neverDenied.WaitForMore(t, 500) // long enough for both to ask, and to wait for a leader in vain
	awaitStaleness(t, running, true)

	d.servers = append(d.servers, cold)
	d.nomad.Start(t)
	d.expectRecovery(t)
}

func TestServerReplacedByAnEmptyOne(t *testing.T) {
	t.Parallel()
	d := startDrill(t, rig.NomadOptions{Servers: 3})
	asked := otherServers(d.nomad, d.nomad.Leader(t))[0]
	server := d.serve(t, asked)

	asked.Wipe(t)
	awaitStaleness(t, server, true)
	asked.Start(t)
	d.expectRecovery(t)
}

// On its way out an agent tells whoever is waiting that there are no services.
func TestCoreAskedAgentStopped(t *testing.T) {
	t.Parallel()
	d := startDrill(t, rig.NomadOptions{Servers: 1})
	asked := d.nomad.AddClient(t, "dc2")
	alone, withSecond := d.serve(t, asked), d.serve(t, asked, d.nomad.Servers[0])

	// The agent may exit before it has said so. Answers must hold either way, but only
	// a stop in which it does say so proves anything.
	const maxStops = 30
	for stops := 1; ; stops++ {
		d.settle(t)
		asked.Stop(t)
		awaitStaleness(t, alone, true)
		if alone.Metric(t, "coredns_nomad_api_requests_total", "result=no_index") > 0 {
			t.Logf("the agent gave its empty list at stop %d", stops)
			break
		}
		if stops == maxStops {
			t.Fatalf("the agent has not given its empty list in %d stops", stops)
		}
		asked.Start(t)
		d.awaitCurrent(t, alone)
	}
	before := d.shrinking
	d.shrink(t)
	d.awaitCurrent(t, withSecond)
	alone.Expect(t, "shrinking.service.nomad", dns.TypeA, before...)
	rig.Must(t, alone.Ready())

	asked.Start(t)
	d.awaitCurrent(t, alone)
}

func TestAskedAgentFrozen(t *testing.T) {
	t.Parallel()
	d := startDrill(t, rig.NomadOptions{Servers: 1})
	asked := d.nomad.Clients[0]
	alone, withSecond := d.serve(t, asked), d.serve(t, asked, d.nomad.Servers[0])

	d.settle(t)
	asked.Freeze(t)
	d.shrink(t)
	d.awaitCurrent(t, withSecond)
	awaitStaleness(t, alone, true)

	asked.Thaw(t)
	d.awaitCurrent(t, alone)
}

func TestCoreOnlyServerRestarted(t *testing.T) {
	t.Parallel()
	d := startDrill(t, rig.NomadOptions{Servers: 1})
	direct := d.serve(t, d.nomad.Servers[0])
	d.serve(t, d.nomad.Clients[0])

	d.settle(t)
	d.nomad.Servers[0].Stop(t)
	awaitStaleness(t, direct, true)
	d.nomad.Servers[0].Start(t)
	d.expectRecovery(t)
}

// Versions of Nomad differ in the type of the event that tells of this.
func TestCoreClientKilled(t *testing.T) {
	t.Parallel()
	d := startDrill(t, rig.NomadOptions{Servers: 1, ServerHCL: `server {
		min_heartbeat_ttl = "1s"
		heartbeat_grace   = "8s"
	}`})
	doomed := d.nomad.AddClient(t, "dc2")
	d.nomad.Run(t, rig.Job{ID: "doomed", Node: doomed, Services: []rig.Service{
		{Name: "shrinking", Address: "10.2.0.1", Port: 80},
		{Name: "doomed", Address: "10.2.0.1", Port: 81},
	}})
	d.shrinking = append([]string{"10.2.0.1"}, d.shrinking...)
	server := d.serve(t, d.nomad.Servers[0])
	server.Expect(t, "doomed.service.default.dc2.nomad", dns.TypeA, "10.2.0.1")

	doomed.Kill(t)
	server.Await(t, "shrinking.service.nomad", dns.TypeA, d.shrinking[1:]...)
	server.Await(t, "doomed.service.nomad", dns.TypeA, rig.NXDomain)
	server.Expect(t, "dc2.nomad", dns.TypeA, rig.NXDomain)
}

// A restore takes the index back, and wakes no blocking query.
func TestSnapshotRestored(t *testing.T) {
	t.Parallel()
	d := startDrill(t, rig.NomadOptions{Servers: 1})
	server := d.serve(t, d.nomad.Servers[0])
	snapshot, saved := filepath.Join(rig.Dir(t), "snapshot"), d.shrinking
	d.nomad.CLI(t, "operator", "snapshot", "save", snapshot)

	d.expectRecovery(t)
	d.nomad.Run(t, rig.Job{ID: "newer", Namespace: "newer", Services: rig.Instances("web", 1)})
	server.Await(t, "web.service.newer.nomad", dns.TypeA, "10.1.0.1")

	d.settle(t)
	d.nomad.CLI(t, "operator", "snapshot", "restore", snapshot)
	d.shrinking = saved
	d.awaitCurrent(t, server)
	server.Await(t, "web.service.newer.nomad", dns.TypeA, rig.NXDomain)
	d.expectRecovery(t)
}

func TestFreshClusterOnTheSameAddress(t *testing.T) {
	t.Parallel()
	const name = "web.service.nomad"
	nomad := rig.StartNomad(t, rig.NomadOptions{})
	server := rig.Serve(t, nomad)
	runWeb := func(address string) {
		nomad.Run(t, rig.Job{ID: "web", Services: []rig.Service{{Name: "web", Address: address, Port: 80}}})
	}
	runWeb("10.0.0.1")
	server.Await(t, name, dns.TypeA, "10.0.0.1")

	// CoreDNS sleeps through this change, and wakes to the same list of names at
	// much the same index.
	server.Freeze(t)
	nomad.Servers[0].Wipe(t)
	nomad.Start(t)
	runWeb("10.0.0.2")
	server.Thaw(t)
	server.Await(t, name, dns.TypeA, "10.0.0.2")

	nomad.Servers[0].Wipe(t)
	awaitStaleness(t, server, true)
	server.Expect(t, name, dns.TypeA, "10.0.0.2")
	nomad.Start(t)
	server.Await(t, name, dns.TypeA, rig.NXDomain)
	runWeb("10.0.0.3")
	server.Await(t, name, dns.TypeA, "10.0.0.3")
}
