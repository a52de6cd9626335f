package publish

import (
	"context"
	"crypto/rand"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// Seat is a process's part in one owner's lease. The Publishers that share one run one
// at a time, each going on where the last stopped, so a reload neither interrupts the
// heartbeat nor makes a second writer.
type Seat struct {
	// vacant holds the seatState while no Publisher does.
	vacant chan seatState
	status atomic.Pointer[Status]

	mu sync.Mutex
	// waiting holds the Err method of each waiting Publisher's context.
	waiting map[*Publisher]func() error
}

// seatState is what the zone cannot tell again.
type seatState struct {
	// id names this copy in the lease.
	id           string
	lease        lease
	liveness     liveness
	contests     map[string]*contest
	removalDelay removalDelay
	requests     Requests
}

// NewSeat returns the seat of a new copy.
func NewSeat() *Seat {
	s := &Seat{vacant: make(chan seatState, 1), waiting: map[*Publisher]func() error{}}
	s.vacant <- seatState{id: newID(), liveness: liveness{}, contests: map[string]*contest{}}
	return s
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

// take waits for the seat, and fails if ctx ends first.
func (s *Seat) take(ctx context.Context, p *Publisher) bool {
	s.mu.Lock()
	s.waiting[p] = ctx.Err
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.waiting, p)
	}()
	select {
	case p.seatState = <-s.vacant:
		return true
	case <-ctx.Done():
		return false
	}
}

func (s *Seat) hasSuccessor() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ended := range s.waiting {
		if ended() == nil {
			return true
		}
	}
	return false
}
