package health

import (
	"slices"
	"strings"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// What Withheld says.
const (
	reasonNew     = "new, waiting for a check result"
	reasonPending = "a check is pending"
	reasonFailing = "a check is failing"
	reasonEnded   = "its allocation has ended"

	// These are doubts.
	reasonUnread       = "its checks cannot be read, and one did not pass when they could"
	reasonOwnCheck     = "its checks cannot be read, and one fails when run in Nomad's place"
	reasonUnreachable  = "its node does not answer"
	reasonDisconnected = "its node is disconnected"
)

const (
	statusSuccess = "success"
	statusPending = "pending"
)

const (
	// keepResult is how long a result outlives polls that fail. It is then a mere doubt.
	keepResult = 5 * time.Minute

	// Nomad registers a group's services before it creates their checks, and
	// deletes a task's checks before it deregisters its services. So "no checks"
	// admits an instance only once it has held for shortSettle.
	shortSettle = time.Second
	// An allocation that loses all its checks is most likely stopping.
	longSettle = 10 * time.Second
	// Volumes are mounted in the first of those gaps, and shutdown_delay passes in the
	// second. Checks that the job declares may be missing for maxCheckWait.
	maxCheckWait = time.Minute

	// A restarted task keeps the results of its former life until its checks run
	// again. maxRerunWait bounds the wait for that, as checks may be hours apart.
	maxRerunWait = time.Minute
)

// presence is what is known about whether an instance has checks.
type presence uint8

const (
	unknownChecks presence = iota
	noChecks
	someChecks
)

// verdict is what the polls so far say about an instance. The zero value serves it.
type verdict struct {
	reason string
	// check names a check that does not pass.
	check  string
	checks presence
	// doubt is set if the reason must not empty a name.
	doubt bool
	// since is when it was first withheld, in Unix seconds.
	since    int64
	resultAt time.Time
	// absentSince is when polls began to show no check, until that is believed.
	absentSince time.Time
	// newSince is when the instance registered, until it is first served.
	newSince time.Time
	// firstResults are the first seen after newSince. Never modified.
	firstResults []registry.Check
}

// judge returns why the results withhold their instance, if they do, and the name
// of the first check that fails or else is pending.
func judge(results []registry.Check) (reason, check string) {
	for _, c := range results {
		switch {
		case c.Status == statusSuccess:
		case c.Status != statusPending:
			return reasonFailing, shorten(c.Name)
		case reason == "":
			reason, check = reasonPending, shorten(c.Name)
		}
	}
	return reason, check
}

func shorten(name string) string {
	return strings.Clone(strings.ToValidUTF8(name[:min(len(name), registry.MaxCheckName)], ""))
}

// withResults returns the verdict after a poll, begun at the given time, that
// found checks for the instance.
func (v verdict) withResults(results []registry.Check, at time.Time) verdict {
	v.checks, v.resultAt, v.absentSince, v.doubt = someChecks, at, time.Time{}, false
	v.reason, v.check = judge(results)
	if v.newSince.IsZero() {
		return v
	}
	if v.firstResults == nil {
		v.firstResults = results
	}
	if v.reason != "" {
		return v
	}
	if at.Sub(v.newSince) < maxRerunWait && slices.ContainsFunc(results, v.predatesRegistration) {
		v.reason = reasonNew
		return v
	}
	return verdict{checks: someChecks}
}

// predatesRegistration reports whether a success may be left from before a
// restart. One that changed while we watched is not, whatever the node's clock says.
func (v verdict) predatesRegistration(c registry.Check) bool {
	return c.Status == statusSuccess && c.Timestamp != 0 &&
		time.Unix(c.Timestamp, 0).Before(v.newSince) && slices.Contains(v.firstResults, c)
}

// withoutResults returns the verdict after a poll that found no check for the instance.
func (v verdict) withoutResults(settle time.Duration, at time.Time) verdict {
	if v.checks != noChecks && v.absentSince.IsZero() {
		v.absentSince = at
	}
	if v.checks == noChecks || at.Sub(v.absentSince) >= settle {
		return verdict{checks: noChecks}
	}
	return v
}

// withFailedPoll returns the verdict after a poll that failed. An instance that no result has
// spoken against is served. An allocation that has ended never runs again, so that verdict does not age.
func (v verdict) withFailedPoll(now time.Time) verdict {
	switch {
	case v.reason == "" || v.reason == reasonNew:
		return verdict{checks: v.checks}
	case v.reason != reasonEnded && !v.doubt && now.Sub(v.resultAt) >= keepResult:
		v.reason, v.doubt = reasonUnread, true
	}
	return v
}

// withOwnChecks returns the verdict after we have run the checks ourselves. A failure may
// be ours, so it adds no more than a doubt.
func (v verdict) withOwnChecks(outcome ownOutcome) verdict {
	switch {
	case v.reason == reasonEnded:
	case outcome.fails && (v.reason == "" || v.doubt):
		return verdict{reason: reasonOwnCheck, check: outcome.check, checks: someChecks, doubt: true, since: v.since}
	case outcome.allPass, outcome.complete && !outcome.fails && v.reason == reasonOwnCheck:
		return verdict{checks: someChecks}
	}
	return v
}
