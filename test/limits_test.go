package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// serveFromFake starts CoreDNS with the shipped job's settings for Go.
func serveFromFake(t rig.T, cluster *nomadtest.Cluster, options ...string) *rig.CoreDNS {
	t.Helper()
	agent := cluster.NewAgent()
	t.Cleanup(agent.Close)
	url, err := agent.Listen()
	rig.Must(t, err)
	corefile := strings.Replace(rig.Corefile(append(options, "startup_timeout 100ms")...), "{{.Nomad}}", url, 1)
	return rig.StartCoreDNS(t, rig.CoreDNSOptions{Env: rig.JobEnvironment(t), Corefile: corefile})
}

func setHugeTags(cluster *nomadtest.Cluster) {
	for i := range 4 {
		tags := []string{strings.Repeat("x", 8<<20+512<<10), "blue"}
		cluster.Set("loud", fmt.Sprint("svc-", i), registry.Registration{Address: "10.9.0.1", Port: 80, Tags: tags})
	}
}

func TestHugeTagsOfOneTenantKeepNobodyFromLoading(t *testing.T) {
	t.Parallel()
	cluster := nomadtest.NewCluster()
	cluster.Fill(1, 1)
	setHugeTags(cluster)
	serveFromFake(t, cluster, "namespaces default").Await(t, "svc-0.service.nomad", dns.TypeA, "10.0.0.1")
	all := serveFromFake(t, cluster)
	all.Await(t, "svc-0.service.nomad", dns.TypeA, "10.0.0.1")
	all.Await(t, "blue.svc-0.service.loud.nomad", dns.TypeA, "10.9.0.1")
}

// BenchmarkLimits reports the peak of resident memory and the CPU time of a whole
// process, at the largest inputs. Run it with -benchtime 1x.
func BenchmarkLimits(b *testing.B) {
	b.Run("four services of 30000 at once", func(b *testing.B) { benchmarkLargeServices(b, 30_000) })
	b.Run("four services of 80000 at once", func(b *testing.B) { benchmarkLargeServices(b, 80_000) })
	b.Run("four tags of 8.5 MiB", func(b *testing.B) {
		cluster := nomadtest.NewCluster()
		setHugeTags(cluster)
		server := serveFromFake(b, cluster)
		server.WaitForReady(b)
		reportUsage(b, server)
	})
	b.Run("state file of 200 MiB of junk", func(b *testing.B) {
		path := rig.WriteFile(b, rig.Dir(b), "state", strings.Repeat("junk", 50<<20))
		server := serveFromFake(b, nomadtest.NewCluster(), "state "+path)
		server.WaitForLog(b, "not a state file")
		reportUsage(b, server)
	})
}

func benchmarkLargeServices(b *testing.B, instances int) {
	cluster := nomadtest.NewCluster()
	server := serveFromFake(b, cluster, "explain", "max_addresses 1")
	server.WaitForReady(b)
	for port := 80; port < 82; port++ { // The second round replaces what the first brought.
		registrations := make([]registry.Registration, instances)
		for i := range registrations {
			registrations[i] = registry.Registration{Address: fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255), Port: port}
		}
		for i := range 4 {
			cluster.Set("default", fmt.Sprint("big-", i), registrations...)
		}
		last := fmt.Sprint("10.9.0.", port)
		cluster.Set("default", "last", registry.Registration{Address: last, Port: 80})
		server.Await(b, "last.service.nomad", dns.TypeA, last)
		time.Sleep(10 * time.Second) // The window in which the peak is measured.
	}
	reportUsage(b, server)
}

func reportUsage(b *testing.B, server *rig.CoreDNS) {
	b.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", server.PID()))
	rig.Must(b, err)
	peak, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	rig.Must(b, err)
	b.ReportMetric(peak/1024, "peak-MiB")
	b.ReportMetric(server.Metric(b, "process_cpu_seconds_total"), "CPU-s")
	b.ReportMetric(0, "ns/op")
}
