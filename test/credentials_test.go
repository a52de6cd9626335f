package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const (
	deniesPermission = "Nomad denies permission"
	deniesNamespace  = "Nomad does not let this server read the namespace"
	guardedWeb       = "web.service.default.nomad"
)

// guarded is a dev agent with ACLs, and a service "web" in three namespaces.
type guarded struct{ *rig.Nomad }

func startGuarded(t *testing.T) guarded {
	t.Helper()
	g := guarded{rig.StartNomad(t, rig.NomadOptions{ACL: true, HCL: `acl { token_min_expiration_ttl = "1s" }`})}
	g.SetPolicy(t, "everywhere", rig.ReadJobsEverywhere)
	for i, namespace := range []string{"default", "shop", "blog"} {
		g.Run(t, rig.Job{ID: "web", Namespace: namespace, Services: []rig.Service{{Name: "web", Address: fmt.Sprint("10.0.0.", i+1), Port: 80}}})
	}
	return g
}

// change registers a new service at 10.1.0.1, and returns its name. It also ends
// the blocking query, which keeps the permissions that it began with.
func (g guarded) change(t *testing.T, namespace string) string {
	t.Helper()
	service := strings.ToLower(rand.Text())
	g.Run(t, rig.Job{ID: "changing", Namespace: namespace, Services: rig.Instances(service, 1)})
	return service + ".service." + namespace + ".nomad"
}

// serve starts a CoreDNS that shows all it can, and checks at the end that none of that holds a secret.
func (g guarded) serve(t *testing.T, secrets, env []string, options ...string) *rig.CoreDNS {
	t.Helper()
	server := rig.StartCoreDNS(t, rig.CoreDNSOptions{Nomad: g.Nomad, Env: env, Corefile: rig.Corefile(
		append(options, "explain", "state {{.Dir}}/state", "startup_timeout 100ms")...)})
	t.Cleanup(func() {
		metrics, err := rig.Get("http://" + rig.Loopback(server.MetricsPort) + "/metrics")
		rig.Must(t, err)
		shown := map[string]string{"metrics": metrics}
		for _, name := range []string{"_status.nomad", "_why." + guardedWeb, guardedWeb} {
			shown[name] = server.OverTCP().Query(t, name, dns.TypeTXT).String()
		}
		loaded := server.Ready() == nil
		server.Stop(t)
		state, err := os.ReadFile(filepath.Join(server.Dir, "state"))
		if loaded {
			rig.Must(t, err)
		}
		log, err := os.ReadFile(filepath.Join(server.Dir, "output.log"))
		rig.Must(t, err)
		shown["state file"], shown["log"] = string(state), string(log)
		for place, text := range shown {
			for _, secret := range secrets {
				if strings.Contains(text, secret) {
					t.Errorf("a token shows in the %s:\n%s", place, text)
				}
			}
		}
	})
	return server
}

func TestTokens(t *testing.T) {
	t.Parallel()
	g := startGuarded(t)
	t.Run("none, or an unknown one", g.testNoToken)
	t.Run("revoked, then replaced in token_file", g.testRevoked)
	t.Run("expired", g.testExpired)
	t.Run("rotated in token_file", g.testRotated)
	t.Run("for some namespaces", g.testSomeNamespaces)
	t.Run("a task's identity, first without a policy", g.testIdentity)
}

func (g guarded) testNoToken(t *testing.T) {
	const unknown = "0a1b2c3d-1111-2222-3333-444455556666"
	for _, option := range []string{"", "token " + unknown} {
		server := g.serve(t, []string{unknown}, nil, option)
		server.Probe(t, guardedWeb, dns.TypeA, rig.ServFail)
		server.Probe(t, "nope.service.shop.nomad", dns.TypeA, rig.ServFail)
		awaitRemark(t, server.DNS, guardedWeb, dns.ExtendedErrorCodeNotReady, deniesPermission, rig.ServFail)
		awaitRetries(t, server, "denied")
		expectLoggedOnce(t, server, "[ERROR]", deniesPermission, "SERVFAIL", "token_file", rig.ReadJobsEverywhere)
		if server.Ready() == nil {
			t.Error("it is ready without data")
		}
	}
}

// expectDenialSurvived has Nomad notice that the server's token is no longer good.
func (g guarded) expectDenialSurvived(t *testing.T, server *rig.CoreDNS) (missed string) {
	t.Helper()
	g.change(t, "default")
	awaitRemark(t, server.DNS, guardedWeb, dns.ExtendedErrorCodeStaleAnswer, deniesPermission, "10.0.0.1")
	missed = g.change(t, "default")
	awaitRetries(t, server, "denied")
	expectLoggedOnce(t, server, "[WARNING]", deniesPermission, "last known data", rig.ReadJobsEverywhere)
	rig.Must(t, server.Ready())
	return missed
}

func (g guarded) testRevoked(t *testing.T) {
	old, fresh, dir := g.CreateToken(t, "everywhere"), g.CreateToken(t, "everywhere"), rig.Dir(t)
	server := g.serve(t, []string{old.SecretID, fresh.SecretID}, nil, "token_file "+rig.WriteFile(t, dir, "token", old.SecretID+"\n"))
	server.WaitForReady(t)
	server.Probe(t, guardedWeb, dns.TypeA, "10.0.0.1")
	server.Probe(t, "web.service.shop.nomad", dns.TypeA, "10.0.0.2")

	g.RevokeToken(t, old)
	missed := g.expectDenialSurvived(t, server)

	rig.WriteFile(t, dir, "token", fresh.SecretID+"\n")
	awaitNoRemark(t, server.DNS, missed, "10.1.0.1")
	expectLoggedOnce(t, server, "Following Nomad again")
}

func (g guarded) testExpired(t *testing.T) {
	lasting, dir := g.CreateToken(t, "everywhere"), rig.Dir(t)
	brief, _, err := g.API().ACLTokens().Create(&api.ACLToken{Type: "client", Policies: lasting.Policies, ExpirationTTL: time.Second}, nil)
	rig.Must(t, err)
	// It starts on another token, so that a slow start cannot outlast the brief one.
	server := g.serve(t, []string{brief.SecretID}, nil, "token_file "+rig.WriteFile(t, dir, "token", lasting.SecretID))
	server.WaitForReady(t)
	server.Probe(t, guardedWeb, dns.TypeA, "10.0.0.1")
	rig.WriteFile(t, dir, "token", brief.SecretID)

	rig.Eventually(t, func() error {
		if _, _, err := g.API().Services().List(&api.QueryOptions{AuthToken: brief.SecretID}); err == nil {
			return fmt.Errorf("the token is good until %v", brief.ExpirationTime)
		}
		return nil
	})
	g.expectDenialSurvived(t, server)
}

func (g guarded) testRotated(t *testing.T) {
	old, fresh := g.CreateToken(t, "everywhere"), g.CreateToken(t, "everywhere")
	file := rig.WriteFile(t, rig.Dir(t), "token", old.SecretID)
	server := g.serve(t, []string{old.SecretID, fresh.SecretID}, nil, "token_file "+file)
	server.WaitForReady(t)
	server.Probe(t, guardedWeb, dns.TypeA, "10.0.0.1")

	// Nomad rewrites such a file in place, so it is empty for a moment.
	rig.Must(t, os.Truncate(file, 0))
	awaitNoRemark(t, server.DNS, g.change(t, "default"), "10.1.0.1")
	rig.Must(t, os.WriteFile(file, []byte("\ufeff"+fresh.SecretID+"\r\n"), 0o600))
	g.RevokeToken(t, old)
	for range 2 {
		awaitNoRemark(t, server.DNS, g.change(t, "default"), "10.1.0.1")
	}
	expectQuietLog(t, server)
}

func (g guarded) testSomeNamespaces(t *testing.T) {
	const rule = `namespace %q { capabilities = ["read-job"] }` + "\n"
	g.SetPolicy(t, "some", fmt.Sprintf(rule+rule, "default", "shop"))
	token := g.CreateToken(t, "some").SecretID
	server := g.serve(t, []string{token}, nil, "token "+token)
	server.WaitForReady(t)
	probeEither(t, server.DNS, "web.service.blog.nomad", rig.ServFail, "10.0.0.3")
	server.Probe(t, "web.service.shop.nomad", dns.TypeA, "10.0.0.2")

	awaitNoRemark(t, server.DNS, "nope.service.shop.nomad", rig.NXDomain)
	for _, name := range []string{"web.service.blog.nomad", "web.blog.nomad", "web.blog.service.nomad", "web.job.blog.nomad", "web.service.unheard-of.nomad"} {
		awaitRemark(t, server.DNS, name, dns.ExtendedErrorCodeOther, deniesNamespace, rig.ServFail)
	}
	// A resolver that minimises names would take NXDOMAIN here for all below.
	server.Expect(t, "blog.nomad", dns.TypeA, rig.ServFail)
	server.Expect(t, "service.blog.nomad", dns.TypeA, rig.ServFail)
	server.Await(t, g.change(t, "shop"), dns.TypeA, "10.1.0.1")
	expectLoggedOnce(t, server, `reads only the namespaces ["default" "shop"]`, rig.ReadJobsEverywhere)

	// Nomad now leaves shop out of its list, as if its services had gone.
	g.SetPolicy(t, "some", fmt.Sprintf(rule+rule, "default", "blog"))
	g.change(t, "default")
	server.Await(t, "web.service.blog.nomad", dns.TypeA, "10.0.0.3")
	awaitRemark(t, server.DNS, "nope.service.shop.nomad", dns.ExtendedErrorCodeOther, deniesNamespace, rig.ServFail)
	expectLoggedOnce(t, server, `Nomad denies the namespace "shop"`)
}

// CoreDNS runs beside the task here, on its socket and token, so that its log can be read.
func (g guarded) testIdentity(t *testing.T) {
	holder := rig.Job{ID: "holder", Namespace: "shop", Services: rig.Instances("holder", 1), Edit: func(job *api.Job) {
		job.TaskGroups[0].Tasks[0].Identity = &api.WorkloadIdentity{File: true}
	}}
	g.Run(t, holder)
	secrets := filepath.Join(g.Clients[0].Dir, "d", "alloc", g.Registrations(t, holder)[0].AllocID, "t", "secrets")
	var token []byte
	rig.Eventually(t, func() (err error) {
		if token, err = os.ReadFile(filepath.Join(secrets, "nomad_token")); err == nil {
			_, err = os.Stat(filepath.Join(secrets, "api.sock"))
		}
		return err
	})
	server := g.serve(t, []string{string(token)}, []string{"NOMAD_SECRETS_DIR=" + secrets, "NOMAD_NAMESPACE=shop"}, "address {$NOMAD_ADDR}")
	server.WaitForReady(t)
	server.Probe(t, guardedWeb, dns.TypeA, "10.0.0.1")
	server.Probe(t, "web.service.shop.nomad", dns.TypeA, "10.0.0.2")
	probeEither(t, server.DNS, "web.service.blog.nomad", rig.ServFail, "10.0.0.3")

	awaitRemark(t, server.DNS, "web.service.blog.nomad", dns.ExtendedErrorCodeOther, deniesNamespace, rig.ServFail)
	server.Await(t, g.change(t, "shop"), dns.TypeA, "10.1.0.1")
	expectLoggedOnce(t, server, `may not list namespace=*`, `["default" "shop"]`)

	// The policy is taken from the log, as its reader would.
	_, policy, _ := strings.Cut(server.WaitForLog(t, "may not list"), "the policy: ")
	g.CLI(t, "acl", "policy", "apply", "-namespace", "shop", "-job", holder.ID, "holder", rig.WriteFile(t, server.Dir, "policy.hcl", policy))
	g.change(t, "default")
	server.Await(t, "web.service.blog.nomad", dns.TypeA, "10.0.0.3")
	server.Await(t, "web.service.unheard-of.nomad", dns.TypeA, rig.NXDomain)
	expectLoggedOnce(t, server, "The token now reads all namespaces")
}
