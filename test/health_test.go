package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const (
	quickHealth = "health 1s"
	// threePolls is as many probes as cover three rounds of quickHealth.
	threePolls = 150

	healthPollsMetric      = "coredns_nomad_health_polls_total"
	healthFailuresMetric   = "coredns_nomad_health_poll_failures_total"
	healthUnreadableMetric = "coredns_nomad_health_unreadable_allocations"
)

func TestHealth(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{})
	server := rig.Serve(t, nomad, quickHealth)
	// The stories mostly wait, so they run at once whatever -parallel says.
	var stories sync.WaitGroup
	defer stories.Wait()
	for name, story := range map[string]func(*testing.T, *rig.Nomad, *rig.CoreDNS){
		"answers follow checks":                  answersFollowChecks,
		"the ignore tag exempts":                 ignoreTagExempts,
		"a failing instance never appears":       failingInstanceNeverAppears,
		"a restart does not reuse a success":     restartDoesNotReuseSuccess,
		"an update in place withholds nothing":   updateInPlaceWithholdsNothing,
		"variables in a task's service names":    taskVariablesAreJoined,
		"identical checks that share a result":   sharedCheckSparesNeighbour,
		"a cold start and a reload are gapless":  coldStartAndReloadAreGapless,
		"one name on several ports":              onlyTheDeadPortIsWithheld,
		"one name on a checked port and another": oneCheckedPortOfTwoIsWithheld,
		"a service that the filter hides":        hiddenServiceSparesItsNeighbours,
	} {
		stories.Go(func() { t.Run(name, func(t *testing.T) { story(t, nomad, server) }) })
	}
}

func answersFollowChecks(t *testing.T, nomad *rig.Nomad, server *rig.CoreDNS) {
	const name = "web.service.default.nomad"
	good, bad := startCheckedBackend(t, 1, true), startCheckedBackend(t, 2, false)
	badJob := rig.Job{ID: "web-bad", Services: []rig.Service{bad.service("web")}}
	nomad.Run(t, rig.Job{ID: "web-good", Services: []rig.Service{good.service("web")}}, badJob)
	awaitCheckStatus(t, nomad, badJob, "failure")
	server.Await(t, name, dns.TypeA, good.ip)
	server.Await(t, bad.addrName(), dns.TypeA, bad.ip)
	server.Expect(t, nomad.Registrations(t, badJob)[0].AllocID+".alloc.default.nomad", dns.TypeA, bad.ip)
	server.Expect(t, name, dns.TypeSRV, fmt.Sprintf("1 1 %d %s.", good.port, good.addrName()))
	server.Expect(t, "web-bad.job.default.nomad", dns.TypeA, rig.NXDomain)
	rig.Serve(t, nomad).Expect(t, name, dns.TypeA, good.ip, bad.ip)

	bad.passing.Store(true)
	server.Await(t, name, dns.TypeA, good.ip, bad.ip)
	good.passing.Store(false)
	bad.passing.Store(false)
	server.Await(t, name, dns.TypeA, rig.NXDomain)
}

func ignoreTagExempts(t *testing.T, nomad *rig.Nomad, server *rig.CoreDNS) {
	const name = "peer.service.nomad"
	peer := startCheckedBackend(t, 3, false)
	job := rig.Job{ID: "peer", Services: []rig.Service{peer.service("peer", "dns.health=ignore"), peer.service("peer-api")}}
	nomad.Run(t, job)
	awaitCheckStatus(t, nomad, job, "failure")
	server.Await(t, name, dns.TypeA, peer.ip)
	probe := server.Probe(t, name, dns.TypeA, peer.ip)
	probe.WaitForMore(t, threePolls)
	probe.Stop()
	server.Expect(t, "peer-api.service.nomad", dns.TypeA, rig.NXDomain)

	job.Services[0].Tags = nil
	nomad.Run(t, job)
	server.Await(t, name, dns.TypeA, rig.NXDomain)
}

func failingInstanceNeverAppears(t *testing.T, nomad *rig.Nomad, server *rig.CoreDNS) {
	bad := startCheckedBackend(t, 4, false)
	bad.neverServed(t, server, "doomed.service.nomad")
	probe := bad.neverServed(t, server, "doomed-task.service.nomad")
	job := rig.Job{ID: "doomed", Count: 3, Services: []rig.Service{bad.service("doomed"), bad.service("doomed-task")}}
	job.Edit = func(spec *api.Job) { moveServicesToTask(spec, 1) }
	job.Services[1].Port, job.Services[1].PortLabel = 0, "unserved"
	nomad.Run(t, job)
	awaitCheckStatus(t, nomad, job, "failure")
	server.Await(t, bad.addrName(), dns.TypeA, bad.ip)
	probe.WaitForMore(t, threePolls)
	nomad.StopJob(t, job)
	probe.WaitForMore(t, threePolls/3)
}

// moveServicesToTask gives the task all but the first few of its group's services.
func moveServicesToTask(spec *api.Job, keep int) {
	group := spec.TaskGroups[0]
	group.Services, group.Tasks[0].Services = group.Services[:keep], group.Services[keep:]
}

// pinPorts binds port labels to the backends' ports, as a task's service takes no number.
func pinPorts(spec *api.Job, backends map[string]*checkedBackend) {
	network := &api.NetworkResource{}
	for label, backend := range backends {
		network.ReservedPorts = append(network.ReservedPorts, api.Port{Label: label, Value: backend.port})
	}
	spec.TaskGroups[0].Networks = []*api.NetworkResource{network}
}

func restartDoesNotReuseSuccess(t *testing.T, nomad *rig.Nomad, server *rig.CoreDNS) {
	const name = "restarted.service.nomad"
	backend := startCheckedBackend(t, 5, true)
	job := rig.Job{ID: "restarted", Services: []rig.Service{backend.service("restarted")}}
	job.Services[0].Checks[0].Interval, job.Services[0].Checks[0].Timeout = 8*time.Second, rig.Patience
	nomad.Run(t, job)
	server.Await(t, name, dns.TypeA, backend.ip)

	backend.paused.Lock()
	resume := sync.OnceFunc(backend.paused.Unlock)
	defer resume()
	backend.passing.Store(false)
	alloc := &api.Allocation{ID: nomad.Registrations(t, job)[0].AllocID}
	rig.Must(t, nomad.API().Allocations().Restart(alloc, "", nil))
	server.Await(t, name, dns.TypeA, rig.NXDomain)
	probe := backend.neverServed(t, server, name)
	awaitCheckStatus(t, nomad, job, "success") // the result from before the restart
	resume()
	awaitCheckStatus(t, nomad, job, "failure")
	probe.Stop()

	backend.passing.Store(true)
	server.Await(t, name, dns.TypeA, backend.ip)
}

func updateInPlaceWithholdsNothing(t *testing.T, nomad *rig.Nomad, server *rig.CoreDNS) {
	good, bad := startCheckedBackend(t, 6, true), startCheckedBackend(t, 7, false)
	job := rig.Job{ID: "steady", Services: []rig.Service{good.service("steady")}}
	nomad.Run(t, job)
	server.Await(t, "steady.service.nomad", dns.TypeA, good.ip)
	probe := server.Probe(t, "steady.service.nomad", dns.TypeA, good.ip)
	bad.neverServed(t, server, "added.service.nomad")

	job.Services = []rig.Service{good.service("steady", "v2"), bad.service("added")}
	nomad.Run(t, job)
	server.Await(t, "v2.steady.service.default.nomad", dns.TypeA, good.ip)
	probe.WaitForMore(t, threePolls)
}

func taskVariablesAreJoined(t *testing.T, nomad *rig.Nomad, server *rig.CoreDNS) {
	backends := map[string]*checkedBackend{
		"name": startCheckedBackend(t, 8, true), "env": startCheckedBackend(t, 9, true), "plain": startCheckedBackend(t, 10, true),
	}
	job := rig.Job{ID: "variables", Edit: func(spec *api.Job) {
		moveServicesToTask(spec, 0)
		pinPorts(spec, backends)
		spec.TaskGroups[0].Tasks[0].Env = map[string]string{"ROLE": "env"}
	}}
	for label, name := range map[string]string{"name": "var-${NOMAD_TASK_NAME}", "env": "var-${ROLE}", "plain": "var-plain"} {
		job.Services = append(job.Services, rig.Service{Name: name, Address: backends[label].ip, PortLabel: label, Checks: rig.HTTPCheck("/")})
	}
	nomad.Run(t, job)
	for label, service := range map[string]string{"name": "var-t", "env": "var-env", "plain": "var-plain"} {
		server.Await(t, service+".service.nomad", dns.TypeA, backends[label].ip)
	}
	server.Probe(t, "var-plain.service.nomad", dns.TypeA, backends["plain"].ip)

	backends["env"].passing.Store(false)
	server.Await(t, "var-env.service.nomad", dns.TypeA, rig.NXDomain)
	server.Expect(t, "var-t.service.nomad", dns.TypeA, backends["name"].ip)
	backends["name"].passing.Store(false)
	server.Await(t, "var-t.service.nomad", dns.TypeA, rig.NXDomain)
}

func sharedCheckSparesNeighbour(t *testing.T, nomad *rig.Nomad, server *rig.CoreDNS) {
	first, second := startCheckedBackend(t, 11, false), startCheckedBackend(t, 12, true)
	job := rig.Job{ID: "twins", Services: []rig.Service{first.service("twin-1"), second.service("twin-2")}}
	for _, service := range job.Services {
		service.Checks[0].Name = "alive"
	}
	first.neverServed(t, server, "twin-1.service.nomad")
	nomad.Run(t, job)
	awaitCheckStatus(t, nomad, job, "failure") // so the second has no result
	server.Await(t, "twin-2.service.nomad", dns.TypeA, second.ip)
	server.Probe(t, "twin-2.service.nomad", dns.TypeA, second.ip).WaitForMore(t, threePolls)
}

func coldStartAndReloadAreGapless(t *testing.T, nomad *rig.Nomad, _ *rig.CoreDNS) {
	const name = "cold.service.default.nomad"
	// One request a second leaves most allocations without a result for a while.
	const slowHealth = "health 1s 1"
	good, bad := startCheckedBackend(t, 13, true), startCheckedBackend(t, 14, false)
	goodJob := rig.Job{ID: "cold-good", Services: []rig.Service{good.service("cold"), good.service("cold-good")}}
	nomad.Run(t, goodJob, rig.Job{ID: "cold-bad", Services: []rig.Service{bad.service("cold")}})
	awaitCheckStatus(t, nomad, goodJob, "success")

	server := rig.Serve(t, nomad, slowHealth)
	server.Probe(t, "cold-good.service.nomad", dns.TypeA, good.ip)
	server.SetCorefile(t, rig.Corefile(quickHealth))
	rig.Must(t, server.Reload(t))
	server.Await(t, name, dns.TypeA, good.ip)

	probe := server.Probe(t, name, dns.TypeA, good.ip)
	for _, options := range [][]string{{slowHealth}, {slowHealth, "ttl 9"}, {quickHealth}} {
		server.SetCorefile(t, rig.Corefile(options...))
		rig.Must(t, server.Reload(t))
		probe.WaitForMore(t, threePolls/6)
	}
	probe.Stop()

	server.SetCorefile(t, rig.Corefile())
	rig.Must(t, server.Reload(t))
	server.Await(t, name, dns.TypeA, good.ip, bad.ip)
}

func TestHealthOfOtherNodesIsFollowedWhileOneIsFrozen(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{Servers: 1, Clients: 2, ServerHCL: `server { heartbeat_grace = "5m" }`})
	frozen := nomad.Clients[0]
	good, bad, other := startCheckedBackend(t, 1, true), startCheckedBackend(t, 2, false), startCheckedBackend(t, 3, true)
	nomad.Run(t,
		rig.Job{ID: "icy", Node: frozen, Count: 5, Services: []rig.Service{good.service("good"), bad.service("bad")}},
		rig.Job{ID: "other", Node: nomad.Clients[1], Services: []rig.Service{other.service("other")}})
	server := rig.Serve(t, nomad, quickHealth)
	server.Await(t, "bad.service.nomad", dns.TypeA, rig.NXDomain)
	server.Await(t, "good.service.nomad", dns.TypeA, good.ip)

	frozen.Freeze(t)
	server.Probe(t, "good.service.nomad", dns.TypeA, good.ip)
	probe := bad.neverServed(t, server, "bad.service.nomad")
	server.WaitForLog(t, "No check results from node", frozen.NodeID)
	other.passing.Store(false)
	server.Await(t, "other.service.nomad", dns.TypeA, rig.NXDomain)
	other.passing.Store(true)
	server.Await(t, "other.service.nomad", dns.TypeA, other.ip)
	expectFailedPollsLoggedOnce(t, server, "No check results from node")
	probe.Stop()

	bad.passing.Store(true)
	frozen.Thaw(t)
	server.Await(t, "bad.service.nomad", dns.TypeA, bad.ip)
}

func expectFailedPollsLoggedOnce(t *testing.T, server *rig.CoreDNS, text string) {
	t.Helper()
	rig.Eventually(t, func() error {
		if failures := server.Metric(t, healthFailuresMetric); failures < 3 {
			return fmt.Errorf("%s is %v, want 3 or more", healthFailuresMetric, failures)
		}
		return nil
	})
	if lines := server.LogLines(text); len(lines) != 1 {
		t.Errorf("want one log line with %q, got %q", text, lines)
	}
}

// A task's identity with no policy may read services, but not checks.
func TestHealthServesWhatItMayNotCheck(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{ACL: true})
	tokenFile := filepath.Join(rig.Dir(t), "token")
	nomad.Run(t, rig.Job{
		ID:      "dns",
		Command: []string{"/bin/sh", "-c", `printenv NOMAD_TOKEN >"$0.new" && mv "$0.new" "$0"; exec sleep 3600`, tokenFile},
		Edit:    func(spec *api.Job) { spec.TaskGroups[0].Tasks[0].Identity = &api.WorkloadIdentity{Env: true} },
	})
	rig.Eventually(t, func() error { _, err := os.Stat(tokenFile); return err })
	server := rig.Serve(t, nomad, quickHealth, "namespaces default", "token_file "+tokenFile)

	bad := startCheckedBackend(t, 1, false)
	nomad.Run(t, rig.Job{ID: "web", Count: 2, Services: []rig.Service{bad.service("web")}})
	server.Await(t, "web.service.nomad", dns.TypeA, bad.ip)
	expectFailedPollsLoggedOnce(t, server, "Cannot read the checks")
	server.WaitForLog(t, "the token needs read-job")
	server.AwaitMetric(t, 2, healthUnreadableMetric)

	_, err := nomad.API().ACLPolicies().Upsert(&api.ACLPolicy{
		Name: "dns", Rules: rig.ReadJobsEverywhere, JobACL: &api.JobACL{Namespace: "default", JobID: "dns"},
	}, nil)
	rig.Must(t, err)
	server.Await(t, "web.service.nomad", dns.TypeA, rig.NXDomain)
	server.AwaitMetric(t, 0, healthUnreadableMetric)
}
