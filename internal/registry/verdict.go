package registry

import (
	"context"
	"iter"
	"time"
)

// MaxCheckName is how many bytes of a check's name a Verdict keeps.
const MaxCheckName = 128

// Withholding is why a registration is not served. The zero value serves it.
type Withholding struct {
	// Reason may end with a check's name, which is text from a job.
	Reason string
	// Doubt is set if the reason is no current result of Nomad's checks, so that the fault may
	// be ours. The registration is then withheld only from names that have another.
	Doubt bool
	// Since is when it was first withheld, and ResultAt when its checks were last read.
	// Either is zero if it is not known.
	Since, ResultAt time.Time
	// Check names the check in Reason, and By the node whose peer polled it. Either may be empty.
	Check, By string
	// Unchecked is set if it is known to have no check, or a tag exempts it.
	Unchecked bool
}

// Verdict is what a registration's checks say about it.
type Verdict struct {
	Service Key
	ID      string
	Created uint64
	// Reason is a few fixed words, or empty if the registration is served.
	Reason string
	// Check names a check that does not pass. It is text from a job.
	Check string
	// Doubt is as in Withholding.
	Doubt bool
	// Since is when it was first withheld, in Unix seconds by the clock of the peer that polled, or 0.
	Since int64
}

// Report is all the verdicts on one node's registrations that others need: those
// that withhold, and those that admitted a new registration a moment ago. Any
// other registration is served, so most reports are empty. Each replaces the last.
type Report struct {
	Node string
	// By is the node of the peer that polled, or empty if that has no local_node.
	By string
	// Verdicts is sorted by ID, shared and never modified.
	Verdicts []Verdict
}

// Checker is one cluster's health, as package peers sees it. It is safe for
// concurrent use, and only the iteration of Reports waits for anything.
type Checker interface {
	// Reports yields a report for each node that this peer polls, and then each
	// one that changes, until ctx ends. A slow reader gets only the latest.
	Reports(ctx context.Context) iter.Seq[Report]
	// Receive takes another peer's report.
	Receive(Report)
	// Cover says which nodes to poll besides the peer's own; nil is none. The
	// function is kept, and must neither wait nor change its answers. silent holds the
	// nodes whose peer nobody hears, and is never modified.
	Cover(covers func(node string) bool, silent map[string]bool)
	// Held returns the nodes on which it holds verdicts of other peers.
	Held() []string
	// SetConnected says whether reports can arrive. When they no longer can, all
	// that were received start to age out, until they are received again.
	SetConnected(bool)
}
