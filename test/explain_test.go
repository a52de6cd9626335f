package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// awaitExplanation waits until each pattern matches a TXT record of the name,
// and fails t if a reply holds anything private.
func awaitExplanation(t *testing.T, server *rig.CoreDNS, name string, private []string, patterns ...string) {
	t.Helper()
	rig.Eventually(t, func() error {
		reply := server.OverTCP().Query(t, name, dns.TypeTXT)
		for _, text := range private {
			if strings.Contains(reply.String(), text) {
				t.Fatalf("%s shows %q:\n%s", name, text, reply)
			}
		}
		var lines []string
		for _, rr := range reply.Answer {
			lines = append(lines, strings.Join(rr.(*dns.TXT).Txt, ""))
		}
		for _, pattern := range patterns {
			if !slices.ContainsFunc(lines, regexp.MustCompile(pattern).MatchString) {
				return fmt.Errorf("%s has no line like %q: %q", name, pattern, lines)
			}
		}
		return nil
	})
}

func TestExplain(t *testing.T) {
	t.Parallel()
	const why, privateTag = "_why.web.service.default.nomad", "private-tag"
	nomad := rig.StartNomad(t, rig.NomadOptions{ACL: true})
	nomad.SetPolicy(t, "dns", rig.ReadJobsEverywhere)
	token := nomad.CreateToken(t, "dns")
	good, bad := startCheckedBackend(t, 1, true), startCheckedBackend(t, 2, false)
	job := rig.Job{ID: "shop", Services: []rig.Service{
		good.service("web", privateTag, "blue"),
		{Name: "web", Address: "odd \"text\"\n\\ é", Port: 80, Tags: []string{privateTag, "dns.weight=" + privateTag}},
	}}
	badJob := rig.Job{ID: "broken", Services: []rig.Service{bad.service("web", privateTag)}}
	nomad.Run(t, job, badJob, rig.Job{ID: "crowd", Services: rig.Instances("crowd", 150)})
	server := rig.Serve(t, nomad, "token "+token.SecretID, quickHealth, "explain")
	private := []string{privateTag, checkOutput, token.SecretID}
	instanceOf := func(job rig.Job, backend *checkedBackend) string {
		r := nomad.Registrations(t, job)[0]
		return fmt.Sprintf("^address=%s port=%d job=%s alloc=%s node=%s (since=\\S+ )?datacenter=dc1 cluster=home: ",
			backend.ip, backend.port, job.ID, r.AllocID, r.NodeID)
	}
	served, withheld := instanceOf(job, good), instanceOf(badJob, bad)

	for name, tc := range map[string]struct {
		name string
		want []string
	}{
		"each instance and its verdict": {why, []string{
			"^read as service=web namespace=default$", "^result=NOERROR$",
			served + "served$", withheld + "withheld: a check is failing: service: 'web' check$", `^address=odd 'text'\?\? \? .*: skipped: `,
		}},
		"in any case":      {"_WHY.Web.Service.Nomad", []string{served + "served$"}},
		"a tag it has":     {"_why.blue.web.service.default.nomad", []string{"tag=blue$", served + "served$"}},
		"a tag it lacks":   {"_why.red.web.service.default.nomad", []string{"^result=NXDOMAIN", served + "left out: it lacks the tag$"}},
		"another place":    {"_why.web.service.default.dc2.nomad", []string{"where=dc2$", served + "left out: it is elsewhere$"}},
		"a misread name":   {"_why.blue.web.service.nomad", []string{"^read as service=blue namespace=web$", "^result=NXDOMAIN"}},
		"a job":            {"_why.broken.job.default.nomad", []string{"job=broken", withheld + "withheld"}},
		"no form":          {"_why.a.b.c.d.e.nomad", []string{"^read as no known form$"}},
		"many instances":   {"_why.crowd.service.nomad", []string{"^and 50 more instances$"}},
		"a current status": {"_status.nomad", []string{`^cluster=home state=current index=[1-9]\d* age=0s services=2 last_error=none$`}},
	} {
		t.Run(name, func(t *testing.T) { awaitExplanation(t, server, tc.name, private, tc.want...) })
	}

	t.Run("other types have no data", func(t *testing.T) {
		server.Expect(t, why, dns.TypeA, rig.NoData)
		server.Expect(t, "_status.nomad", dns.TypeA, rig.NoData)
	})
	t.Run("NXDOMAIN without the option", func(t *testing.T) {
		plain := rig.Serve(t, nomad, "token "+token.SecretID)
		plain.Expect(t, why, dns.TypeTXT, rig.NXDomain)
		plain.Expect(t, "_status.nomad", dns.TypeTXT, rig.NXDomain)
	})
	t.Run("a refused token", func(t *testing.T) {
		const unknown = "0badc0de-0000-4000-8000-000000000000"
		refused := rig.StartCoreDNS(t, rig.CoreDNSOptions{
			Nomad: nomad, Corefile: rig.Corefile("token "+unknown, "startup_timeout 100ms", "explain"),
		})
		awaitExplanation(t, refused, "_status.nomad", []string{unknown}, "state=loading .* last_error=.*403")
		awaitExplanation(t, refused, why, []string{unknown}, `^result=SERVFAIL \(.+\)$`)
	})
	t.Run("an outage", func(t *testing.T) {
		nomad.Kill(t)
		awaitExplanation(t, server, "_status.nomad", private, `state=stale index=[1-9]\d* age=[1-9]\d*s .* last_error=.{10}`)
		awaitExplanation(t, server, why, private, `^result=NOERROR \(.+\)$`, served+"served$")
	})
}
