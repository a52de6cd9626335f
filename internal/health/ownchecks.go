package health

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	// maxOwnChecks run at a time. No allocation has more than a few of those, so one whose checks hang delays no other.
	maxOwnChecks, maxOwnChecksOfOne = 32, 4
	// The checks are looked through every idleScan, or every busyScan while one runs.
	idleScan, busyScan = time.Second, 100 * time.Millisecond
)

// ownChecks runs the local node's checks in Nomad's place. While Nomad's results cannot be read,
// ours make the verdicts. While the cluster's cap makes polls rare, ours say when to poll.
// The Monitor's mutex guards it.
type ownChecks struct {
	poller *poller
	// instances holds those whose checks we run now.
	instances map[*instance]*checkedInstance
	running   int
	requests  sync.WaitGroup
}

type checkedInstance struct {
	job    *job
	checks []ownCheck
	// partial is set if it has checks that we cannot run.
	partial bool
	// differsSince is when our results began to differ from Nomad's, and polledAt when that last caused a poll.
	differsSince, polledAt time.Time
}

type ownCheck struct {
	name    string
	request registry.CheckRequest
	due     time.Time
	running bool
	// known is set if the last run had a result.
	known, passes bool
}

// ownOutcome is what an instance's checks say between them.
type ownOutcome struct {
	// complete is set if each check that we can run has a result, and allPass if those pass and there are no others.
	complete, allPass, fails bool
	// check names one that fails.
	check string
}

func newOwnChecks(p *poller) *ownChecks { return &ownChecks{poller: p} }

func (o *ownChecks) run(ctx context.Context) {
	defer o.requests.Wait()
	for pause := idleScan; wait.Sleep(ctx, pause); {
		o.poller.monitor.mu.Lock()
		o.scan(ctx, time.Now())
		pause = idleScan
		if o.running > 0 {
			pause = busyScan
		}
		o.poller.monitor.mu.Unlock()
	}
}

// scan applies the results so far, and starts the checks that are due.
func (o *ownChecks) scan(ctx context.Context, now time.Time) {
	p, last := o.poller, o.instances
	o.instances = map[*instance]*checkedInstance{}
	node, slowed := p.nodes[p.opts.LocalNode], p.slowdown() > 1
	if node == nil {
		return
	}
	for a := range node.allocs {
		if a.knownJob() == nil || !a.unreadable && !slowed {
			continue
		}
		var checks []*ownCheck
		confirmed := !a.unreadable && !a.resultAt.IsZero()
		for _, inst := range a.instances {
			if inst.ignored {
				continue
			}
			checked := last[inst]
			if checked == nil || checked.job != a.knownJob() {
				checked = newCheckedInstance(inst, a.knownJob())
			}
			o.instances[inst] = checked
			confirmed = o.apply(a, inst, checked, now) && confirmed
			for i := range checked.checks {
				checks = append(checks, &checked.checks[i])
			}
		}
		if confirmed {
			p.setAge(a, now)
		}
		o.startDue(ctx, checks, now)
	}
}

func newCheckedInstance(inst *instance, declared *job) *checkedInstance {
	blocks := declared.blocksOf(inst)
	checked := &checkedInstance{job: declared, partial: len(blocks) != 1}
	if checked.partial {
		return checked
	}
	for _, check := range blocks[0].Checks {
		if check.Request == nil {
			checked.partial = true
			continue
		}
		own := ownCheck{name: shorten(check.Name), request: *check.Request}
		own.request.Host = cmp.Or(own.request.Host, inst.address())
		checked.checks = append(checked.checks, own)
	}
	return checked
}

func (inst *instance) address() string {
	if from, to := inst.service.registrations.Span(inst.id); from < to {
		return inst.service.registrations.At(from).Address
	}
	return ""
}

func (c *checkedInstance) outcome() ownOutcome {
	outcome := ownOutcome{complete: true}
	for _, check := range c.checks {
		outcome.complete = outcome.complete && check.known
		if check.known && !check.passes && !outcome.fails {
			outcome.fails, outcome.check = true, check.name
		}
	}
	outcome.allPass = outcome.complete && !outcome.fails && !c.partial && len(c.checks) > 0
	return outcome
}

// apply acts on an instance's results, and reports whether they bear out Nomad's.
func (o *ownChecks) apply(a *allocation, inst *instance, checked *checkedInstance, now time.Time) bool {
	p, v, outcome := o.poller, inst.verdict(), checked.outcome()
	if a.unreadable {
		p.setVerdict(a, inst, v.withOwnChecks(outcome))
		return false
	}
	if differs := outcome.fails && v.reason == "" || outcome.allPass && v.reason == reasonFailing; !differs {
		checked.differsSince = time.Time{}
		return outcome.complete && !checked.partial
	}
	// Nomad sees the same once its own check has run. A difference that outlasts that is our error.
	checked.differsSince = registry.Earlier(checked.differsSince, now)
	var lag time.Duration
	for _, check := range checked.checks {
		lag = max(lag, check.request.Interval+check.request.Timeout)
	}
	if now.Sub(checked.polledAt) >= p.opts.Interval && checked.polledAt.Sub(checked.differsSince) <= lag {
		checked.polledAt = now
		p.expedite(a, priorityWithheld, now)
	}
	return false
}

// startDue starts those of one allocation's checks that have waited longest.
func (o *ownChecks) startDue(ctx context.Context, checks []*ownCheck, now time.Time) {
	idle := keep(checks, func(check *ownCheck) bool { return !check.running })
	slices.SortFunc(idle, func(a, b *ownCheck) int { return a.due.Compare(b.due) })
	room := min(maxOwnChecksOfOne-(len(checks)-len(idle)), maxOwnChecks-o.running, len(idle))
	for _, check := range idle[:max(room, 0)] {
		if now.Before(check.due) {
			return
		}
		check.running, check.due = true, now.Add(check.request.Interval)
		o.running++
		o.requests.Go(func() {
			passes, err := o.poller.opts.RunCheck(ctx, check.request)
			o.poller.monitor.mu.Lock()
			defer o.poller.monitor.mu.Unlock()
			check.running, check.known, check.passes = false, err == nil, passes
			o.running--
		})
	}
}
