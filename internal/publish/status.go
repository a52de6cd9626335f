package publish

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// MaxListed limits each list of a Status.
const MaxListed = 20

// State says how far a name is as the tags ask.
type State string

// The states of a name. They are labels of metrics.
const (
	Published State = "published"
	// Pending names wait for a write.
	Pending State = "pending"
	// Held names are left as they are, because a change is in doubt.
	Held State = "held"
	// Foreign names hold records that ours cannot join.
	Foreign State = "foreign"
	// Contested names had to be repaired too often.
	Contested State = "contested"
	// Refused names are those that the provider, or our own limit, would not take.
	Refused State = "refused"
	// Unreadable names have an ownership record of a later format, or a damaged one.
	Unreadable State = "unreadable"
	// Rejected tags are not valid or not allowed.
	Rejected State = "rejected"
)

// States lists every State.
func States() []State {
	return []State{Published, Pending, Held, Foreign, Contested, Refused, Unreadable, Rejected}
}

// Failed reports whether the state lasts until somebody acts.
func (s State) Failed() bool { return s != Published && s != Pending && s != Held && s != "" }

// Role is what a server does.
type Role string

// The roles.
const (
	Writer  Role = "writer"
	Standby Role = "standby"
	// Idle servers take no part, and do not read the zone.
	Idle   Role = "idle"
	DryRun Role = "dry_run"
)

// Result is how a request to the provider ended.
type Result int

// The results.
const (
	ResultOK Result = iota
	ResultConflict
	ResultRefused
	ResultKey
	ResultThrottled
	ResultFailed
	results
)

func (r Result) String() string {
	return [results]string{"ok", "conflict", "refused", "bad_key", "throttled", "failed"}[r]
}

func resultOf(err error) Result {
	_, isThrottled := errors.AsType[*ThrottledError](err)
	switch {
	case isThrottled:
		return ResultThrottled
	case err == nil:
		return ResultOK
	case errors.Is(err, ErrConflict):
		return ResultConflict
	case errors.Is(err, ErrRefused):
		return ResultRefused
	case errors.Is(err, ErrKey):
		return ResultKey
	}
	return ResultFailed
}

// Requests counts what a server has asked of the provider.
type Requests struct {
	// Reads and Writes are indexed by Result.
	Reads, Writes       [results]uint64
	WholeReads, Repairs uint64
}

// NameStatus is the state of a name, or for Rejected, of a tag of the service namespace/name.
type NameStatus struct {
	Name   string
	State  State
	Detail string
}

// Status is a Publisher at one instant. It is never modified.
type Status struct {
	Zone, Owner string
	Role        Role
	// Error is why the zone cannot be read or written, or "".
	Error string
	// Counts is by state.
	Counts map[State]int
	// Unsettled lists failed names first. Each list is cut at MaxListed.
	Unsettled, Rejected, Published []NameStatus
	Owners, DeadOwners             int
	Requests                       Requests

	// The rest is for OfService, and unset on an idle server.
	settings *Settings
	outcomes []*btree.Map[string, outcome]
	rejected *btree.Map[string, []string]
}

// OfService returns the state of each name that a service's tags ask for, and then its rejected tags. The key is in lower case.
func (s *Status) OfService(key registry.Key, registrations iter.Seq[*registry.Registration]) (list []NameStatus) {
	if s.settings == nil {
		return nil
	}
	asked := map[string]struct{}{}
	for registration := range registrations {
		for _, text := range readTags(registration, 0).names {
			asked[absolute(text)] = struct{}{}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(asked)) {
		for _, outcomes := range s.outcomes {
			if o, found := outcomes.Get(name); found && s.settings.checkName(key.Namespace, name) == nil {
				list = append(list, NameStatus{name, o.state, o.detail})
			}
		}
	}
	service := key.Namespace + "/" + key.Service
	rejections, _ := s.rejected.Get(service)
	for _, rejection := range rejections {
		list = append(list, NameStatus{service, Rejected, rejection})
	}
	return list
}

// Status takes no lock.
func (p *Publisher) Status() *Status { return p.status.Load() }

// Lines describes the status for people.
func (s *Status) Lines() []string {
	head := []string{fmt.Sprintf("publish=%s owner=%s role=%s owners=%d dead_owners=%d", s.Zone, s.Owner, s.Role, s.Owners, s.DeadOwners)}
	unlisted := 0
	for _, state := range States() {
		unlisted += s.Counts[state]
		if s.Counts[state] > 0 || state == Published {
			head = append(head, fmt.Sprintf("%s=%d", state, s.Counts[state]))
		}
	}
	if s.Error != "" {
		head = append(head, "error="+s.Error)
	}
	lines := []string{strings.Join(head, " ")}
	for _, list := range [][]NameStatus{s.Unsettled, s.Rejected, s.Published} {
		for _, name := range list {
			lines = append(lines, fmt.Sprintf("publish=%s %s=%s: %s", s.Zone, name.State, name.Name, name.Detail))
		}
		unlisted -= len(list)
	}
	if unlisted > 0 {
		lines = append(lines, fmt.Sprintf("publish=%s and %d more", s.Zone, unlisted))
	}
	return lines
}
