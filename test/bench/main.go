// Command bench measures the plugin, and prints tables in Markdown. It runs
// bin/coredns and other servers on loopback, and wants the machine to itself.
// docs/internals/benchmarks.md has the method.
//
//	bench [flags] EXPERIMENT...
package main

import (
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// bench says how large and how long the experiments are, and where their results go.
type bench struct {
	rig.T
	out io.Writer

	services int
	// Many short rounds beat a few long ones: on a shared host, a run of 500 ms varies as much as one of 100.
	rounds int
	// burst is the length of one run of dnsperf.
	burst time.Duration
	// trials is the number of rounds for what takes seconds each time.
	trials int
	// cacheTTL is the argument of the cache in front of the stock plugin.
	cacheTTL int
	watchers int
	// rollout is the number of allocations that a rolling update replaces.
	rollout int
	// rest is how long watchers are left without a change: one period of their blocking query.
	rest time.Duration

	// memory is the job's, in MiB. The trials of limits go to excess times each limit.
	memory, excess int
	// only picks those trials, and the parts of herd.
	only *regexp.Regexp

	// stock is the path of an unmodified CoreDNS, and chart that of the SVG to write.
	stock, chart string
	// binary is another release to measure in place of bin/coredns.
	binary string
}

var experiments = map[string]func(*bench){
	"compare":    (*bench).compare,
	"outside":    (*bench).outside,
	"kinds":      (*bench).kinds,
	"settings":   (*bench).settings,
	"scale":      (*bench).scale,
	"footprint":  (*bench).footprint,
	"growth":     (*bench).growth,
	"one-change": (*bench).oneChange,
	"churn":      (*bench).churn,
	"sizing":     (*bench).sizing,
	"peers":      (*bench).peers,
	"followers":  (*bench).followers,
	"limits":     (*bench).limits,
	"herd":       (*bench).herd,
}

func main() {
	b := bench{out: os.Stdout, trials: 9, cacheTTL: 30, rollout: 8, rest: 21500 * time.Millisecond, only: regexp.MustCompile("")}
	flag.IntVar(&b.services, "services", 1000, "number of services, at most 1000; scale has ten times as many")
	flag.IntVar(&b.rounds, "rounds", 35, "number of rounds")
	flag.DurationVar(&b.burst, "burst", 200*time.Millisecond, "length of one run of dnsperf")
	flag.IntVar(&b.watchers, "watchers", 200, "number of watchers, for sizing")
	flag.IntVar(&b.memory, "memory", jobMemory, "the job's memory in MiB, for limits")
	flag.IntVar(&b.excess, "excess", 10, "how many times each limit the load is, for limits")
	flag.TextVar(b.only, "only", b.only, "a regular expression for the rows of limits, or the parts of herd (herd/small, herd/large, herd/update), to run")
	flag.StringVar(&b.stock, "stock", "bin/stock/coredns", "an unmodified CoreDNS, for compare")
	flag.StringVar(&b.binary, "binary", "", "another build of the plugin, for footprint, one-change and churn")
	flag.StringVar(&b.chart, "chart", "", "SVG file for compare to draw")
	flag.Usage = func() {
		fmt.Fprintf(os.Stderr, "usage: bench [flags] EXPERIMENT...\nexperiments: %v\n", slices.Sorted(maps.Keys(experiments)))
		flag.PrintDefaults()
	}
	flag.Parse()
	unknown := func(name string) bool { return experiments[name] == nil }
	if flag.NArg() == 0 || slices.ContainsFunc(flag.Args(), unknown) ||
		min(b.services, b.rounds, b.watchers) < 1 || b.services > maxServices/scaleFactor || b.burst <= 0 {
		flag.Usage()
		os.Exit(2)
	}
	rig.Main(func(t rig.T) {
		b.T = t
		for _, name := range flag.Args() {
			b.Logf("running %s", name)
			b.scoped(experiments[name])
		}
	})
}

// scoped runs a step, and then ends the programs that it started.
func (b *bench) scoped(step func(*bench)) {
	inner, s := *b, &scope{T: b.T}
	inner.T = s
	defer func() {
		for _, cleanup := range slices.Backward(s.cleanups) {
			cleanup()
		}
	}()
	step(&inner)
}

type scope struct {
	rig.T
	cleanups []func()
}

func (s *scope) Cleanup(cleanup func()) { s.cleanups = append(s.cleanups, cleanup) }

// interleave gives every entrant a turn in each round, so that a slow period of the
// machine hits all alike. Each round starts with another one.
func interleave[Entrant any](rounds int, entrants []Entrant, turn func(Entrant)) {
	for round := range rounds {
		for i := range entrants {
			turn(entrants[(round+i)%len(entrants)])
		}
	}
}
