package peers

import (
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/corednsnomad/coredns-nomad/internal/peers/secret"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Fault is why a peer was dropped. The values are metric labels.
type Fault string

// The faults.
const (
	faultSecret    Fault = "secret"
	faultVersion   Fault = "version"
	faultSelection Fault = "selection"
	faultJunk      Fault = "junk"
	faultTooMuch   Fault = "too_much"
	faultSlow      Fault = "slow"
	faultSilent    Fault = "silent"
)

// faultError is something that a peer did wrong, as opposed to a connection that merely ended.
type faultError struct {
	fault  Fault
	detail string
}

func (e *faultError) Error() string { return e.detail }

// GRPCStatus tells the peer why it is dropped. Two of the faults are as much its to log as ours.
func (e *faultError) GRPCStatus() *status.Status {
	switch e.fault {
	case faultVersion:
		return status.New(codes.Unimplemented, e.detail)
	case faultSelection:
		return status.New(codes.FailedPrecondition, e.detail)
	default:
		return status.New(codes.Aborted, e.detail)
	}
}

func faultf(fault Fault, format string, args ...any) error {
	return &faultError{fault: fault, detail: fmt.Sprintf(format, args...)}
}

var (
	errSecret    = &faultError{faultSecret, "the two peers share no secret. To fix: give both the same key_file or key_variable"}
	errSelection = &faultError{faultSelection, "the two peers differ in their clusters, namespaces, filter, health or use of nodes. " +
		"This passes when an update of the Corefile has reached both"}
	errSilent = &faultError{faultSilent, fmt.Sprintf("it has sent nothing for %s", silenceLimit)}
)

// errRetired ends a connection that was made with a secret which has since been removed. That
// is a step of every rotation, and no fault: the next handshake tells whether another is shared.
var errRetired = status.Error(codes.Unavailable, "the secret of the connection has been removed")

// faultOf returns nil for an error that is nobody's fault.
func faultOf(err error) *faultError {
	fault, isFault := errors.AsType[*faultError](err)
	if isFault {
		return fault
	}
	if errors.Is(err, secret.ErrNotShared) {
		return errSecret
	}
	switch failure := status.Convert(err); failure.Code() {
	case codes.Unimplemented:
		return &faultError{faultVersion, fmt.Sprintf("%.200q", failure.Message())}
	case codes.FailedPrecondition:
		return errSelection
	case codes.ResourceExhausted:
		return &faultError{faultTooMuch, fmt.Sprintf("a message is too large: %.200q", failure.Message())}
	case codes.Internal:
		return &faultError{faultJunk, fmt.Sprintf("a message cannot be read: %.200q", failure.Message())}
	default:
		return nil
	}
}

// faultLogGap is the least time between two log lines on one kind of fault.
const faultLogGap = time.Minute

// faultLog counts the peers that were dropped, and logs a few.
type faultLog struct {
	log registry.Logger

	mu       sync.Mutex
	counts   map[Fault]uint64
	loggedAt map[Fault]time.Time
}

func newFaultLog(log registry.Logger) *faultLog {
	counts := map[Fault]uint64{faultSecret: 0, faultVersion: 0, faultSelection: 0, faultJunk: 0, faultTooMuch: 0, faultSlow: 0, faultSilent: 0}
	return &faultLog{log: log, counts: counts, loggedAt: map[Fault]time.Time{}}
}

func (f *faultLog) add(peer string, fault *faultError) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.counts[fault.fault]++
	if time.Since(f.loggedAt[fault.fault]) >= faultLogGap {
		f.loggedAt[fault.fault] = time.Now()
		f.log.Warningf("Dropped the peer at %s: %s", peer, fault.detail)
	}
}

// Dropped counts the connections that were ended or refused for each fault.
func (g *Group) Dropped() map[Fault]uint64 {
	g.faults.mu.Lock()
	defer g.faults.mu.Unlock()
	return maps.Clone(g.faults.counts)
}

// noteEnd takes note of the error that ended a connection.
func (g *Group) noteEnd(peer string, err error) {
	fault := faultOf(err)
	if fault == nil {
		return
	}
	g.faults.add(peer, fault)
	if fault.fault == faultSecret {
		g.secrets.Reread() // Ours may be the old one.
	}
}

// noteRefusal takes note of a caller that has proved no secret. Anybody can be that, so
// only the few hubs let it send them to Nomad for the secrets.
func (g *Group) noteRefusal(caller string, err error) {
	if g.Watching() {
		g.noteEnd(caller, err)
	} else if fault := faultOf(err); fault != nil {
		g.faults.add(caller, fault)
	}
}
