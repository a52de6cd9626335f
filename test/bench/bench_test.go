package main

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// The experiments check every server's answers themselves. No speed is asserted.
func TestEveryExperimentRunsAndReports(t *testing.T) {
	t.Parallel()
	lastRows := map[string]string{
		"compare":    "Memory and freshness",
		"outside":    "Against Unbound",
		"kinds":      "from 1,000 instances",
		"settings":   "GOGC=400",
		"scale":      "random names",
		"footprint":  "After the transfer",
		"growth":     "Refresh of a hostname",
		"one-change": "An instance leaves",
		"churn":      "Without the large service",
		"sizing":     "Read a service",
		"peers":      "against 3 that stand alone",
		"followers":  "resident memory for each follower",
		"limits":     "Large services",
		"herd":       "For each node",
	}
	for name, experiment := range experiments {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var out strings.Builder
			b := &bench{
				T: t, out: &out, services: 5, rounds: 1, burst: 150 * time.Millisecond, trials: 1,
				cacheTTL: 1, watchers: 2, rollout: 1, rest: 100 * time.Millisecond,
				memory: 128, excess: 2, only: regexp.MustCompile("Large services|herd/"),
				// Ours reads the stock plugin's Corefile, and spares the test a second build.
				stock: rig.RepoPath(t, "bin/coredns"), chart: filepath.Join(t.TempDir(), "chart.svg"),
			}
			experiment(b)
			if report := out.String(); lastRows[name] == "" || !strings.Contains(report, lastRows[name]) || strings.Contains(report, "NaN") {
				t.Errorf("want numbers, and a row %q, in:\n%s", lastRows[name], report)
			}
			if name == "compare" {
				chart, err := os.ReadFile(b.chart)
				rig.Must(t, err)
				if bars := strings.Count(string(chart), `class="bar"`); bars != 16 {
					t.Errorf("the chart has %d bars, want 16:\n%s", bars, chart)
				}
			}
		})
	}
}

func TestARunWithOtherRepliesIsRefused(t *testing.T) {
	const summary = `> NOERROR web.service.nomad. A 0.000125
  Queries completed:    900 (100.00%%)
  Queries lost:         %d (0.00%%)
  Response codes:       %s
  Average packet size:  request 35, response %d
  Queries per second:   450.5
`
	for _, row := range []struct {
		name, codes string
		lost, size  int
		wantError   string
	}{
		{name: "as prepared", codes: "NOERROR 900 (100.00%)", size: 83},
		{name: "lost", codes: "NOERROR 900 (100.00%)", size: 83, lost: 1, wantError: "no reply"},
		{name: "failed", codes: "NOERROR 899 (99.89%), SERVFAIL 1 (0.11%)", size: 83, wantError: "SERVFAIL"},
		{name: "empty", codes: "NOERROR 900 (100.00%)", size: 82, wantError: "82 bytes"},
	} {
		t.Run(row.name, func(t *testing.T) {
			run, err := parseDnsperf(fmt.Sprintf(summary, row.lost, row.codes, row.size), load{size: 83})
			if row.wantError == "" && (err != nil || run.completed != 900 || run.perSecond != 450.5 || run.latencies.median() != 125) {
				t.Errorf("got %+v, %v", run, err)
			}
			if row.wantError != "" && !strings.Contains(fmt.Sprint(err), row.wantError) {
				t.Errorf("got the error %v, want %q", err, row.wantError)
			}
		})
	}
}

func TestOnlyACompleteReplyIsAccepted(t *testing.T) {
	instances := []netip.AddrPort{netip.MustParseAddrPort("10.0.0.1:80"), netip.MustParseAddrPort("10.0.0.2:80")}
	for _, row := range []struct {
		name              string
		answers           []string
		truncated, wantOK bool
	}{
		{name: "complete", answers: []string{"A 10.0.0.2", "A 10.0.0.1"}, wantOK: true},
		{name: "empty"},
		{name: "short", answers: []string{"A 10.0.0.1"}},
		{name: "truncated with room to spare", answers: []string{"A 10.0.0.1"}, truncated: true},
		{name: "repeated", answers: []string{"A 10.0.0.1", "A 10.0.0.1"}},
		{name: "SRV without glue", answers: []string{"SRV 1 1 80 a.", "SRV 1 1 80 b."}},
	} {
		t.Run(row.name, func(t *testing.T) {
			reply := &dns.Msg{MsgHdr: dns.MsgHdr{Truncated: row.truncated}}
			for _, answer := range row.answers {
				rr, err := dns.NewRR("web. " + answer)
				rig.Must(t, err)
				reply.Answer = append(reply.Answer, rr)
			}
			if err := checkReply(reply, instances); (err == nil) != row.wantOK {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestTargetsJudgeTheMedian(t *testing.T) {
	got := atMost(1.1).row("CPU", series{1, 1.05, 2}, series{1, 1.2, 1.24})
	got = append(got, atMost(20000).row("bytes", series{23456}, series{999.9})...)
	const want = "CPU|1.1 or less|1.05 ±24% met|1.20 ±5% MISSED|bytes|20000 or less|23,500 MISSED|1,000 met"
	if strings.Join(got, "|") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
