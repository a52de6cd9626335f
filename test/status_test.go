package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// oddCheck would run a script, or else fetch a picture, if a page took it for markup.
const oddCheck = `<img src=x onerror="document.title='ran'">`

// jobsHosts are the server blocks that the job writes for its variable hosts.
const jobsHosts = `legacy.test:{{.Port}} {
	bind 127.0.0.1
	view hosts {
		expr name() in ['legacy.test.']
	}
	hosts /dev/null {
		192.0.2.7 legacy.test
	}
}
.:{{.Port}} {
	bind 127.0.0.1
	nomad_root
}
`

// statusSite is a hub and its follower, and a service with one instance whose check the test controls.
type statusSite struct {
	nomad         *rig.Nomad
	token         string
	hub, follower *peerProcess
	backend       *checkedBackend
	nodeName      string
	private       []string
}

func startStatusSite(t *testing.T) *statusSite {
	nomad := rig.StartNomad(t, rig.NomadOptions{ACL: true})
	nodes, _, err := nomad.API().Nodes().List(nil)
	rig.Must(t, err)
	s := &statusSite{backend: startCheckedBackend(t, 1, true), nodeName: nodes[0].Name, private: []string{"private-tag", checkOutput, peerSecret}}
	nomad.SetPolicy(t, "dns", rig.ReadJobsEverywhere+"\n"+`node { policy = "read" }`)
	s.nomad, s.token = nomad, nomad.CreateToken(t, "dns").SecretID
	checkout := s.backend.service("checkout", s.private[0], "dns.publish=pay."+publishedZone, "dns.publish.address=192.0.2.9", "dns.publish=admin."+publishedZone)
	checkout.Checks[0].Name = oddCheck
	nomad.Run(t, rig.Job{ID: "shop", Namespace: "shop", Services: []rig.Service{
		checkout, {Name: strings.Repeat("long", 15), Address: "2001:db8:1111:2222:3333:4444:5555:6666", Port: 8080},
	}, Edit: func(job *api.Job) { job.Update = &api.UpdateStrategy{MaxParallel: new(0)} }})

	publishing := publishBlock(rig.StartBINDPrimary(t, publishedZone), "east", "allow shop pay")
	corefile := peersCorefile(keyFileLine+"\nhubs 1", quickHealth, "node_names", "status_page {$PAGE}", publishing)
	corefile = "nomad" + strings.TrimPrefix(corefile, ".") + jobsHosts
	group := newPeerGroup(t, nomad, 2, corefile)
	for _, c := range group.peers {
		rig.WriteFile(t, c.Dir, "keys", peerSecret+"\n")
		c.Env = append(c.Env, "PAGE="+rig.Loopback(rig.Port(t)), "COREDNS_MEMORY=256", "NOMAD_TOKEN="+s.token)
		c.Process.Start(t)
	}
	rig.Eventually(t, func() error {
		for i, c := range group.peers {
			if own, err := c.status(); err == nil && own["role"] == "hub" && own["followers"] == "1" {
				s.hub, s.follower = c, group.peers[1-i]
				return s.follower.Check("checkout.service.shop.nomad", dns.TypeA, s.backend.ip)
			}
		}
		return errors.New("no peer follows the other")
	})
	return s
}

func pageOf(c *peerProcess) string { return "http://" + strings.TrimPrefix(c.Env[0], "PAGE=") }

// command runs the program as a client of the follower.
func (s *statusSite) command(t *testing.T, wantCode int, args ...string) string {
	t.Helper()
	cmd := exec.Command(rig.RepoPath(t, "bin/coredns"), args...)
	cmd.Env = append(rig.CleanEnv(), "COREDNS_STATUS="+pageOf(s.follower))
	out, _ := cmd.CombinedOutput()
	if code := cmd.ProcessState.ExitCode(); code != wantCode {
		t.Errorf("coredns %q has the exit status %d, want %d:\n%s", args, code, wantCode, out)
	}
	return string(out)
}

func expectText(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

// startPrometheus runs the shipped rules, but for their waiting time, which promtool tests.
func startPrometheus(t *testing.T, servers ...*peerProcess) (firing func(alert string) (string, error)) {
	address := rig.Loopback(rig.Port(t))
	prometheus := rig.NewProcess(t, rig.Tool(t, "prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address="+address)
	var config strings.Builder
	config.WriteString("global: {scrape_interval: 1s, evaluation_interval: 1s}\nrule_files: [alerts.yml]\nscrape_configs:\n- job_name: dns\n  static_configs:\n")
	for _, c := range servers {
		fmt.Fprintf(&config, "  - targets: [%q]\n", rig.Loopback(c.MetricsPort))
	}
	rig.WriteFile(t, prometheus.Dir, "prometheus.yml", config.String())
	rig.WriteFile(t, prometheus.Dir, "alerts.yml", regexp.MustCompile(`for: \w+`).ReplaceAllString(rig.ReadFile(t, "deploy/alerts.yml"), "for: 1s"))
	prometheus.Start(t)
	return func(name string) (summaries string, err error) {
		body, err := rig.Get("http://" + address + "/api/v1/alerts")
		var reply struct {
			Data struct {
				Alerts []struct {
					State               string
					Labels, Annotations map[string]string
				}
			}
		}
		err = errors.Join(err, json.Unmarshal([]byte(body), &reply))
		for _, alert := range reply.Data.Alerts {
			if alert.Labels["alertname"] == name && alert.State == "firing" {
				summaries += alert.Annotations["summary"]
			}
		}
		return summaries, err
	}
}

func TestSeeingWhatIsDown(t *testing.T) {
	t.Parallel()
	const series, lost = "coredns_nomad_service_instances", `Service "checkout" in namespace "shop" has no healthy instance`
	s := startStatusSite(t)
	firing := startPrometheus(t, s.hub, s.follower)
	awaitAlert := func(t *testing.T, want string) {
		t.Helper()
		rig.Eventually(t, func() error {
			if got, err := firing("NomadDNSServiceDown"); err != nil || got != want {
				return fmt.Errorf("the alerts say %q, want %q: %w", got, want, err)
			}
			return nil
		})
	}
	s.command(t, 0, "services")
	t.Run("published names", func(t *testing.T) {
		const why = "_why.pay." + publishedZone
		awaitExplanation(t, s.hub.CoreDNS, why, s.private, "^the service checkout in the namespace shop asks for it$", "^published=pay.example.test", ": served$")
		awaitExplanation(t, s.hub.CoreDNS, "_why.admin."+publishedZone, s.private, "^rejected=admin.example.test: .*no allow line")
		awaitExplanation(t, s.hub.CoreDNS, "_why.none."+publishedZone, s.private, "^no service has the tag")
		awaitExplanation(t, s.follower.CoreDNS, why, s.private, "^requested=pay.example.test")
		s.command(t, 0, "why", "pay."+publishedZone, "-address", pageOf(s.hub))
		s.command(t, 1, "why", "admin."+publishedZone, "-address", pageOf(s.hub))
		s.command(t, 2, "why", "admin."+publishedZone)
	})
	s.backend.passing.Store(false)
	s.hub.WaitForLog(t, lost)
	s.follower.WaitForLog(t, lost, oddCheck)

	t.Run("only the hub has the series, and one alert fires", func(t *testing.T) {
		s.hub.AwaitMetric(t, 1, series, "namespace=shop", "service=checkout", "state=unhealthy")
		if found := s.follower.Scrape(t)[series]; len(found) > 0 {
			t.Errorf("the follower has %v", found)
		}
		awaitAlert(t, "Service checkout in namespace shop has no healthy instance")
	})
	t.Run("the commands", func(t *testing.T) {
		expectText(t, s.command(t, 1, "services", "-namespace", "shop"), "checkout", "down", "0/1", oddCheck)
		expectText(t, s.command(t, 1, "why", "checkout.service.shop.nomad"), "result=NXDOMAIN", s.nodeName, "withheld: a check is failing")
		expectText(t, s.command(t, 0, "why", "legacy.test"), "hosts gives the address 192.0.2.7")
		expectText(t, s.command(t, 0, "status"), "follower", s.nodeName+", 1 follower", "2 on ")
		expectText(t, s.command(t, 0, "-help"), "services [TEXT]", "-check")
		awaitExplanation(t, s.follower.CoreDNS, "_why.legacy.test", nil, "^hosts gives the address 192.0.2.7")
		awaitExplanation(t, s.follower.CoreDNS, "_status.nomad", nil, "^page="+pageOf(s.follower))
	})
	t.Run("in Chromium", func(t *testing.T) { browse(t, s) })
	t.Run("a reload keeps the page and the history", func(t *testing.T) {
		rig.Must(t, s.follower.Reload(t))
		body, err := rig.Get(pageOf(s.follower) + "/services/shop/checkout")
		rig.Must(t, err)
		expectText(t, body, "Lost its last healthy instance")
	})

	s.backend.passing.Store(true)
	awaitAlert(t, "")
	for _, c := range []*peerProcess{s.hub, s.follower} {
		c.WaitForLog(t, `Service "checkout" in namespace "shop" has a healthy instance again`)
		if lines := c.LogLines(lost); len(lines) != 1 {
			t.Errorf("the log has %q, want one line", lines)
		}
	}
	t.Run("a service that has left the registry", func(t *testing.T) { crashAndStop(t, s, awaitAlert) })
	t.Run("what a job should run", func(t *testing.T) { compareWantedServices(t, s) })
}
