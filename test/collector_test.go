package e2e

import (
	"strings"
	"testing"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

func TestOnlyASmallHeapIsCollectedLessOften(t *testing.T) {
	t.Parallel()
	const percent = "go_gc_gogc_percent"
	cluster := nomadtest.NewCluster()
	agent := cluster.NewAgent()
	t.Cleanup(agent.Close)
	url, err := agent.Listen()
	rig.Must(t, err)
	profiler := rig.Loopback(rig.Port(t))
	corefile := strings.Replace(rig.Corefile(), "{{.Nomad}}", url, 1)

	rig.StartCoreDNS(t, rig.CoreDNSOptions{Corefile: corefile, Env: []string{"GOGC=70"}}).AwaitMetric(t, 70, percent)

	server := rig.StartCoreDNS(t, rig.CoreDNSOptions{Corefile: strings.Replace(corefile, "errors", "pprof "+profiler, 1), Env: []string{"GOGC="}})
	server.AwaitMetric(t, 400, percent)
	cluster.Fill(100, 1000)
	server.AwaitMetric(t, 100_000, "coredns_nomad_instances", "state=served")
	_, err = rig.Get("http://" + profiler + "/debug/pprof/heap?gc=1")
	rig.Must(t, err)
	server.AwaitMetric(t, 100, percent)
}
