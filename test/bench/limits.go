package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/test/lab"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// overload is one way to take the job past a limit.
type overload struct {
	name string
	// prepare runs before the job starts, and push until it is done or ctx ends. The
	// trial goes on until reached returns nil. Each may be nil.
	prepare func(*trial)
	push    func(*trial, context.Context) error
	reached func(*trial) error
}

// refusalBy reads the hub's log, which costs it nothing.
func refusalBy(part memory.Part) func(*trial) error {
	return func(t *trial) error {
		if !strings.Contains(t.lab.Log(t.allocs[0]), "Out of memory for "+string(part)) {
			return fmt.Errorf("%s has refused nothing", part)
		}
		return nil
	}
}

// limits runs the shipped job in the lab, under the kernel's limit on its memory. It fails
// if a task is killed, or gives a wrong answer.
func (b *bench) limits() {
	l := lab.Start(b, lab.Options{})
	rows := [][]string{{"Load", "Hub, MiB", "Follower, MiB", "Parts that refused", "Probes", "Without a reply in 2 s"}}
	run := func(name string, check func(*trial), loads ...overload) {
		if b.only.MatchString(name) {
			b.scoped(func(b *bench) {
				rows = append(rows, append([]string{name}, b.runTrial(l, check, loads)...))
				b.Logf("%q", rows[len(rows)-1])
			})
		}
	}
	// The hardest come first, so that a failure shows early.
	run("All together, and a restart", (*trial).restart, slices.Concat(registryLoads, []overload{joiningFollowers, pastOneCore}, clientLoads)...)
	run("A second cluster, and a restart", (*trial).restart, secondCluster)
	for _, load := range slices.Concat([]overload{manyFollowers}, registryLoads, clientLoads) {
		run(load.name, func(*trial) {}, load)
	}
	run("The most that is promised, and a reload", (*trial).reload, promisedRegistry, joiningFollowers)
	b.table(fmt.Sprintf("Peak memory of the job with memory = %d, at %d times each limit", b.memory, b.excess), rows...)
}

func (b *bench) runTrial(l *lab.Lab, check func(*trial), loads []overload) (row []string) {
	t := b.newTrial(l)
	for _, load := range loads {
		if load.prepare != nil {
			load.prepare(t)
		}
	}
	t.startJob()
	stopProbes := t.startProbes()

	ctx, cancel := context.WithCancel(context.Background())
	var pushing sync.WaitGroup
	stopPushing := func() { cancel(); pushing.Wait() }
	defer stopPushing()
	for _, load := range loads {
		if load.push != nil {
			pushing.Go(func() {
				if err := load.push(t, ctx); err != nil && ctx.Err() == nil {
					b.Errorf("%s: %v", load.name, err)
				}
			})
		}
		if load.reached != nil {
			t.await(func() error { return load.reached(t) })
			b.Logf("reached: %s", load.name)
		}
	}
	time.Sleep(b.rest)
	if t.isSaturated {
		stopPushing()
	}
	t.expectChangeToShow()
	stopPushing()
	stopProbes()

	refusing := t.refusingParts()
	t.logShares()
	t.notePeaks()
	check(t)
	t.notePeaks()
	return []string{figure(t.peaks[0]), figure(t.peaks[1]), strings.Join(refusing, ", "), figure(float64(t.probes.Load())), figure(float64(t.lost.Load()))}
}

// startProbes keeps asking both nodes for names that were served before the load came.
func (t *trial) startProbes() (stop func()) {
	var probers []*rig.Prober
	for _, node := range t.lab.Nodes {
		var virtual []string
		t.await(func() (err error) {
			if virtual, err = ask(node, "web.virtual.default.nomad", dns.TypeA); err == nil && !strings.HasPrefix(virtual[0], "24") {
				return fmt.Errorf("the virtual address of web is %s", virtual)
			}
			return err
		})
		for name, want := range map[string][]string{"web.service.nomad": {webAddress}, "web.virtual.default.nomad": virtual, lab.OutsideName: {lab.OutsideIP}} {
			probers = append(probers, rig.Probe(t, func() error {
				time.Sleep(probePause)
				got, err := ask(node, name, dns.TypeA)
				if t.probes.Add(1); err != nil {
					t.lost.Add(1)
				} else if !slices.Equal(got, want) {
					return fmt.Errorf("%s answers %s for %s", node.Name, got, name)
				}
				return nil
			}))
		}
	}
	return func() {
		for _, prober := range probers {
			prober.Stop()
		}
		if lost, all := t.lost.Load(), t.probes.Load(); !t.isSaturated && lost > max(all/10, int64(2*len(probers))) {
			t.Errorf("%d of %d probes got no reply in time", lost, all)
		}
	}
}

const probePause = 100 * time.Millisecond

func ask(node *lab.Machine, name string, qtype uint16) (outcome []string, err error) {
	err = node.Do(func() error {
		reply, err := rig.DNSAt(node.IP+":53").WithTimeout(2*time.Second).Lookup(name, qtype)
		if err == nil {
			outcome = rig.Outcome(reply)
		}
		return err
	})
	return outcome, err
}

// awaitAnswer waits until both nodes give the address.
func (t *trial) awaitAnswer(name, address string) {
	for _, node := range t.lab.Nodes {
		t.await(func() error { return node.Check(name, dns.TypeA, address) })
	}
}

// expectChangeToShow replaces the instance of a tenant that has done nothing wrong.
func (t *trial) expectChangeToShow() {
	t.moves++
	address := fmt.Sprint("192.0.2.", 100+t.moves)
	t.home.Set("default", "moving", instanceAt(address))
	t.awaitAnswer("moving.service.nomad", address)
}

// reload gives both nodes another resolver, which the job follows.
func (t *trial) reload() {
	t.expectAllServed()
	stopProbes := t.startProbes()
	for i, node := range t.lab.Nodes {
		node.Run(t, `echo nameserver 10.0.0.3 >>/proc/$(pidof coredns)/root/etc/resolv.conf`)
		t.await(func() error {
			if !strings.Contains(t.lab.Log(t.allocs[i]), "Reloading complete") {
				return fmt.Errorf("%s has not reloaded", node.Name)
			}
			return nil
		})
	}
	time.Sleep(t.rest)
	t.expectChangeToShow()
	stopProbes()
	t.expectAllServed()
}

// expectAllServed is for promisedRegistry.
func (t *trial) expectAllServed() {
	if refusalBy(memory.Records)(t) == nil {
		t.Errorf("some registrations have been refused")
	}
	for _, node := range t.lab.Nodes {
		for s := 0; s < t.scaled(promisedServices); s += 97 {
			for _, kind := range []string{"service", "virtual"} {
				name := fmt.Sprintf("svc-%d.%s.default.nomad", s, kind)
				if got, err := ask(node, name, dns.TypeA); err != nil || !strings.Contains(got[0], ".") {
					t.Fatalf("%s answers %s for %s: %v", node.Name, got, name, err)
				}
			}
		}
	}
}

// restart kills the hub, which then meets its state file and all that is still registered.
func (t *trial) restart() {
	hub := t.lab.Nodes[0]
	t.await(func() error {
		// Until its Corefile has been kept as good, a kill would count against that.
		_, err := hub.Try(`cd /var/lib/nomad/alloc/"$1"/alloc/data; test -s nomad.state; grep -qF "$2" Corefile.good`, t.allocs[0], t.options[0])
		return err
	})
	t.starts[0]++
	hub.Run(t, `kill -KILL "$1"`, t.usageOn(hub).pid)
	t.expectChangeToShow()
	stopProbes := t.startProbes()
	t.await(func() error {
		if !slices.Contains(t.refusingParts(), string(memory.Records)) {
			return errors.New("the new process has refused no records")
		}
		return nil
	})
	time.Sleep(t.rest)
	stopProbes()
}
