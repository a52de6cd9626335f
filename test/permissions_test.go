package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// taskEnv runs a task, and returns the variables with which CoreDNS uses its socket and identity.
func taskEnv(t *testing.T, nomad *rig.Nomad, id string) []string {
	t.Helper()
	job := rig.Job{ID: id, Services: rig.Instances(id, 1), Edit: func(job *api.Job) {
		job.TaskGroups[0].Tasks[0].Identity = &api.WorkloadIdentity{File: true}
	}}
	nomad.Run(t, job)
	secrets := filepath.Join(nomad.Clients[0].Dir, "d", "alloc", nomad.Registrations(t, job)[0].AllocID, "t", "secrets")
	for _, name := range []string{"nomad_token", "api.sock"} {
		rig.Eventually(t, func() error {
			_, err := os.Stat(filepath.Join(secrets, name))
			return err
		})
	}
	return []string{"NOMAD_SECRETS_DIR=" + secrets, "NOMAD_NAMESPACE=default", "NOMAD_REGION=" + nomad.Region}
}

func serveInTask(t *testing.T, nomad *rig.Nomad, env []string, options ...string) *rig.CoreDNS {
	t.Helper()
	options = append(options, "address {$NOMAD_ADDR}", "startup_timeout 100ms")
	return rig.StartCoreDNS(t, rig.CoreDNSOptions{Nomad: nomad, Env: env, Corefile: rig.Corefile(options...)})
}

func (g guarded) serveWithRules(t *testing.T, policy, rules string) *rig.CoreDNS {
	t.Helper()
	g.SetPolicy(t, policy, rules)
	server := g.serve(t, nil, nil, "token "+g.CreateToken(t, "everywhere", policy).SecretID)
	server.WaitForReady(t)
	server.Expect(t, "web.service.shop.nomad", dns.TypeA, "10.0.0.2")
	return server
}

func TestCoreRuleThatDeniesNamespacesIsNoNXDOMAIN(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{ACL: true})
	nomad.SetPolicy(t, "everywhere", rig.ReadJobsEverywhere)
	for _, namespace := range []string{"blog", "shop"} {
		nomad.Run(t, rig.Job{ID: "web", Namespace: namespace, Services: []rig.Service{{Name: "web", Address: "10.0.0.2", Port: 80}}})
	}
	for policy, pattern := range map[string]string{"exact": "blog", "pattern": "bl*"} {
		server := guarded{nomad}.serveWithRules(t, policy, `namespace "`+pattern+`" { policy = "deny" }`)
		server.Expect(t, "web.service.blog.nomad", dns.TypeA, rig.ServFail)
		server.Expect(t, "nope.service.shop.nomad", dns.TypeA, rig.NXDomain)
		expectLoggedOnce(t, server, `The rule namespace "`+pattern+`" in the policy "`+policy+`"`)
	}
}

func TestRuleWithOnlyVariablesReplacesTheWildcard(t *testing.T) {
	t.Parallel()
	const variablesOnly = `namespace "default" { variables { path "dns/*" { capabilities = ["read"] } } }`
	g := startGuarded(t)

	t.Run("for a token", func(t *testing.T) {
		server := g.serveWithRules(t, "variables", variablesOnly)
		server.Expect(t, guardedWeb, dns.TypeA, rig.ServFail)
		server.Expect(t, "web.service.unheard-of.nomad", dns.TypeA, rig.NXDomain)
		expectLoggedOnce(t, server, `The rule namespace "default" in the policy "variables"`)
	})
	t.Run("unless another policy repeats read-job", func(t *testing.T) {
		g.SetPolicy(t, "first", variablesOnly)
		g.SetPolicy(t, "second", `namespace "default" { policy = "read" }`)
		server := g.serve(t, nil, nil, "token "+g.CreateToken(t, "everywhere", "first", "second").SecretID)
		server.Await(t, guardedWeb, dns.TypeA, "10.0.0.1")
		expectQuietLog(t, server)
	})
	t.Run("for an identity, which may still list by name", func(t *testing.T) {
		rules := rig.WriteFile(t, rig.Dir(t), "policy.hcl", rig.ReadJobsEverywhere+"\n"+`namespace "blog" { policy = "deny" }`)
		g.CLI(t, "acl", "policy", "apply", "-namespace", "default", "-job", "holder", "holder", rules)
		server := serveInTask(t, g.Nomad, taskEnv(t, g.Nomad, "holder"))
		server.WaitForReady(t)
		server.Expect(t, "web.service.blog.nomad", dns.TypeA, "10.0.0.3")
		expectLoggedOnce(t, server, `The rule namespace "blog" in the policy "holder"`)
	})
}

func TestIdentityInAnotherRegionIsToldToGetAToken(t *testing.T) {
	t.Parallel()
	home := rig.StartNomad(t, rig.NomadOptions{Servers: 1, Clients: 1, Region: "us", ACL: true})
	rig.StartNomad(t, rig.NomadOptions{Servers: 1, Region: "eu", ACL: true, Authority: home})
	server := serveInTask(t, home, taskEnv(t, home, "holder"), "cluster eu {\nregion eu\n}")
	server.WaitForLog(t, "identity for another region", "an ACL token that is valid in its region")
	server.Await(t, "holder.service.nomad", dns.TypeA, rig.Instances("holder", 1)[0].Address)
}

func TestStartOverTheTaskAPIWithoutALeader(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{Servers: 3, Clients: 1})
	env := taskEnv(t, nomad, "holder")
	leader := nomad.Leader(t)
	survivor := nomad.Servers[0]
	if survivor == leader {
		survivor = nomad.Servers[1]
	}
	rig.Eventually(t, func() error {
		registrations, _, err := survivor.API().Services().Get("holder", &api.QueryOptions{AllowStale: true})
		if err == nil && len(registrations) == 0 {
			return errors.New("the registration has not reached the survivor")
		}
		return err
	})
	for _, server := range nomad.Servers {
		if server != survivor {
			server.Kill(t)
		}
	}
	server := serveInTask(t, nomad, env)
	server.Await(t, "holder.service.nomad", dns.TypeA, rig.Instances("holder", 1)[0].Address)
}
