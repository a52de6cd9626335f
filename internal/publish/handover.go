package publish

import (
	"context"
	"crypto/rand"
	"os"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// writerState is what the zone cannot tell again, so it passes from one Publisher to the next.
type writerState struct {
	// id names this server in the lease.
	id       string
	lease    lease
	liveness liveness
	repairs  map[string]*repairHistory
	requests Requests
}

func newWriterState() writerState {
	return writerState{id: newID(), liveness: liveness{}, repairs: map[string]*repairHistory{}}
}

// newID starts with the host's name for the operator's sake. Hosts may share one.
func newID() string {
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(host, ".")
	if !names.IsLabel(host) {
		host = "host"
	}
	return host + "-" + strings.ToLower(rand.Text()[:10])
}

// Inherit goes on where the predecessor stopped, so that a reload neither interrupts the heartbeat
// nor makes a second writer. Call it before Run, and after the predecessor's Run has returned.
func (p *Publisher) Inherit(predecessor *Publisher) {
	p.writerState = predecessor.writerState
	p.lease.beatDue = true // The settings may have changed.
	p.status.Store(predecessor.Status())
}

// Release gives up the lease within releaseTimeout, and leaves the records.
// Call it after Run has returned, if no successor follows.
func (p *Publisher) Release() { p.release(context.Background()) }
