package rig

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const probeInterval = 20 * time.Millisecond

// Prober repeats a check in the background, 50 times a second.
type Prober struct {
	checks atomic.Int64
	stop   func()
}

// Probe keeps asking a question, and fails t for every reply that is lost or
// whose Outcome is not want.
func (d DNS) Probe(t T, name string, qtype uint16, want ...string) *Prober {
	t.Helper()
	return Probe(t, func() error { return d.Check(name, qtype, want...) })
}

// Probe runs check once, and then in the background until Stop or the end of t.
// Every error fails t.
func Probe(t T, check func() error) *Prober {
	t.Helper()
	Must(t, check())
	p := &Prober{}
	quit, done := make(chan struct{}), make(chan []streak)
	go func() { done <- p.run(check, quit) }()
	p.stop = sync.OnceFunc(func() {
		close(quit)
		var report strings.Builder
		for _, s := range <-done {
			fmt.Fprintf(&report, "\n%d times from %s: %s", s.count, s.start.Format("15:04:05.000"), s.message)
		}
		if report.Len() > 0 {
			t.Errorf("of %d probes, these failed:%s", p.checks.Load(), &report)
		}
	})
	t.Cleanup(p.stop)
	return p
}

// ProbeOutages is Probe for a check that may fail, but for no longer than the limit at a time.
func ProbeOutages(t T, what string, limit time.Duration, check func() error) {
	t.Helper()
	passed, longest := time.Now(), time.Duration(0)
	t.Cleanup(func() { t.Logf("%s failed for at most %v", what, longest.Round(time.Millisecond)) })
	Probe(t, func() error {
		err := check()
		longest = max(longest, time.Since(passed))
		if err == nil {
			passed = time.Now()
		} else if time.Since(passed) > limit {
			return fmt.Errorf("%s has failed for over %v", what, limit)
		}
		return nil
	})
}

// streak is a run of failures with one message.
type streak struct {
	start   time.Time
	count   int
	message string
}

func (p *Prober) run(check func() error, quit <-chan struct{}) []streak {
	var streaks []streak
	var previous string
	for last := false; !last; {
		select {
		case <-quit:
			last = true // one more check covers the state that the test ended in
		case <-time.After(probeInterval):
		}
		switch err := check(); {
		case err == nil:
			previous = ""
		case err.Error() == previous:
			streaks[len(streaks)-1].count++
		default:
			previous = err.Error()
			streaks = append(streaks, streak{start: time.Now(), count: 1, message: previous})
		}
		p.checks.Add(1)
	}
	return streaks
}

// WaitForMore waits for count more checks, to hold a state under observation.
func (p *Prober) WaitForMore(t T, count int) {
	t.Helper()
	goal := p.checks.Load() + int64(count)
	Eventually(t, func() error {
		if left := goal - p.checks.Load(); left > 0 {
			return fmt.Errorf("%d probes are left to do", left)
		}
		return nil
	})
}

// Stop ends the probing and reports the failures.
func (p *Prober) Stop() { p.stop() }
