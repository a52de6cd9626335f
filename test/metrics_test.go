package e2e

import (
	"fmt"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

func repoFileMatches(t *testing.T, file, pattern string) [][]string {
	t.Helper()
	matches := regexp.MustCompile(pattern).FindAllStringSubmatch(rig.ReadFile(t, file), -1)
	if len(matches) == 0 {
		t.Fatalf("nothing in %s matches %s", file, pattern)
	}
	return matches
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	const rules, cases = "deploy/alerts.yml", "test/testdata/alerts_test.yml"
	for _, args := range [][]string{
		{"check", "rules", rig.RepoPath(t, rules)},
		{"check", "config", rig.RepoPath(t, "deploy/prometheus.yml")},
		{"test", "rules", rig.RepoPath(t, cases)},
	} {
		if out, err := exec.Command(rig.Tool(t, "promtool"), args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args[0], err, out)
		}
	}
	for _, alert := range repoFileMatches(t, rules, `alert: (\w+)`) {
		repoFileMatches(t, cases, `alertname: `+alert[1]+`\n`)
		repoFileMatches(t, "docs/metrics.md", "`"+alert[1]+"`")
	}
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	const prefix = "coredns_nomad_"
	nomad := rig.StartNomad(t, rig.NomadOptions{})
	resolver := rig.StartCoreDNS(t, rig.CoreDNSOptions{Corefile: `known.test:{{.Port}} {
		bind 127.0.0.1
		hosts /dev/null {
			192.0.2.7 known.test
		}
	}`})
	nomad.Run(t, rig.Job{ID: "mixed", Services: append(rig.Instances("forty", 40),
		rig.Service{Name: "odd", Address: "not an address!", Port: 80},
		rig.Service{Name: "odd", Address: "10.0.0.1", Port: 81, Tags: []string{"dns.weight=heavy", "dns.publish=elsewhere.test"}},
		rig.Service{Name: "known", Address: "known.test", Port: 80},
		rig.Service{Name: "unknown", Address: "refused.test", Port: 80},
		rig.Service{Name: "ill", Address: "127.0.0.1", Port: rig.Port(t), Checks: rig.HTTPCheck("/")},
	)})
	server := rig.Serve(t, nomad, "health 1s", publishBlock(rig.StartBINDPrimary(t, publishedZone), "east"), "resolvers "+resolver.Addr)
	server.Expect(t, "unknown.service.nomad", dns.TypeA, rig.ServFail)
	server.Query(t, "forty.service.nomad", dns.TypeA)
	server.WithSize(512).Query(t, "forty.service.nomad", dns.TypeA)

	t.Run("have the right values", func(t *testing.T) {
		for series, want := range map[string]float64{
			"services cluster=home": 5, "invalid_tags": 1, "data_age_seconds": 0, "cluster_state state=current": 1,
			"instances state=served": 43, "instances state=withheld": 1, "instances state=skipped": 1,
			"hostnames state=resolved": 1, "hostnames state=unresolved": 1, "hostnames state=over_limit": 0,
			"health_allocations": 1, "health_poll_failures_total": 0,
			"success_requests_total namespace=default": 2, "failed_requests_total namespace=default": 1, "truncated_answers_total": 1,
			"responses_total rcode=NOERROR": 2, "responses_total rcode=SERVFAIL": 1,
			"sync_duration_seconds_count kind=initial": 1, "publish_failed_name": 1,
		} {
			fields := strings.Fields(series)
			server.AwaitMetric(t, want, prefix+fields[0], fields[1:]...)
		}
		for _, rising := range []string{"hostname_queries_total", "hostname_failures_total", "health_polls_total", "health_oldest_result_seconds"} {
			awaitMetricAbove(t, server, 0, prefix+rising)
		}
		for _, endpoint := range []string{"list", "service", "checks"} {
			awaitMetricAbove(t, server, 0, prefix+"api_requests_total", "endpoint="+endpoint, "result=ok")
		}
	})

	t.Run("follow a change", func(t *testing.T) {
		nomad.Run(t, rig.Job{ID: "more", Services: rig.Instances("more", 1)})
		server.AwaitMetric(t, 6, prefix+"services")
		awaitMetricAbove(t, server, 1, prefix+"sync_duration_seconds_count")
	})

	scrape := scrapeWithPeers(t, nomad, server)
	// These need a kernel to write to, or a node with a dead server, so the lab checks their values.
	needsLab := func(name string) bool {
		needs := strings.HasPrefix(name, "virtual_") || name == "capture_state" || name == "peer_node_without_copy"
		if needs && !strings.Contains(rig.ReadFile(t, "bin/coredns"), name) {
			t.Errorf("the plugin has no metric %s", name)
		}
		return needs
	}

	t.Run("include all that the alerts select", func(t *testing.T) {
		for _, selector := range repoFileMatches(t, "deploy/alerts.yml", `(coredns_\w+)(?:\{(.*?)\})?`) {
			if needsLab(strings.TrimPrefix(selector[1], prefix)) {
				continue
			}
			exported := scrape[selector[1]]
			if len(exported) == 0 {
				t.Errorf("%s is not exported", selector[1])
			}
			for _, matcher := range regexp.MustCompile(`(\w+)(=|=~|!~)"(.*?)"`).FindAllStringSubmatch(selector[2], -1) {
				label, values := matcher[1], strings.Split(matcher[3], "|")
				if matcher[2] == "!~" {
					values = values[:1] // The others are faults, which have no series until they happen.
				}
				for _, value := range values {
					if !slices.ContainsFunc(exported, func(series rig.Series) bool { return series.Labels[label] == value }) {
						t.Errorf("%s has no series with %s=%q", selector[1], label, value)
					}
				}
			}
		}
	})

	t.Run("are those in the manual", func(t *testing.T) {
		var documented, exported []string
		for _, row := range repoFileMatches(t, "docs/metrics.md", "(?m)^\\| `([a-z_]+)` \\| (`.*?`) \\| .* \\|$") {
			if labels := strings.Split(strings.ReplaceAll(row[2], "`", ""), ", "); !needsLab(row[1]) {
				documented = append(documented, fmt.Sprint(row[1], slices.Sorted(slices.Values(labels))))
			}
		}
		for name, series := range scrape {
			if name, ours := strings.CutPrefix(name, prefix); ours && !strings.HasSuffix(name, "_bucket") && !strings.HasSuffix(name, "_sum") {
				exported = append(exported, fmt.Sprint(strings.TrimSuffix(name, "_count"), slices.Sorted(maps.Keys(series[0].Labels))))
			}
		}
		slices.Sort(documented)
		slices.Sort(exported)
		if !slices.Equal(documented, exported) {
			t.Errorf("documented: %v\nexported:   %v", documented, exported)
		}
	})
}

// scrapeWithPeers adds the metrics that only a follower has to those of a server.
func scrapeWithPeers(t *testing.T, nomad *rig.Nomad, server *rig.CoreDNS) map[string][]rig.Series {
	t.Helper()
	group := startPeerGroup(t, nomad, 4)
	_, followers := group.awaitHubs(t, group.peers)
	scrape := followers[0].Scrape(t)
	maps.Copy(scrape, server.Scrape(t))
	return scrape
}
