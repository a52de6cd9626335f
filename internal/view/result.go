package view

import (
	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// Presence says whether a name exists.
type Presence uint8

// A name is Present also if it has no records, but names below it have.
const (
	Present Presence = iota
	Absent
	Unknown
)

// Result is what a view has for a name.
type Result struct {
	// Name is of the kind Nothing for a name that is only an ancestor.
	Name     names.Name
	Presence Presence
	// Reason is why the name is Unknown, or else why the data is stale, if it is.
	Reason *Reason

	Set      *catalog.Set
	Pointers []string
	CNAME    string
	// UnknownTier is why a tier before the CNAME may have had instances.
	UnknownTier *Reason

	// existsButUnavailable is set if the name may have instances that cannot be given.
	existsButUnavailable bool
}

// miss makes a result Absent, unless there is a reason why it is Unknown.
func (r *Result) miss(unknown *Reason) {
	r.Presence = Absent
	if unknown != nil {
		r.Presence, r.Reason = Unknown, unknown
	}
}

// Reason says why data is stale or unknown, in words that are fit for any DNS client.
type Reason struct {
	Cause Cause
	Text  string
}

// Cause is the kind of a Reason.
type Cause uint8

// The causes.
const (
	Other Cause = iota
	Stale
	NotReady
	Expired
	Denied
)

var (
	namespaceDenied = &Reason{Denied, "Nomad does not let this server read the namespace"}
	serviceUnread   = &Reason{NotReady, "the service could not be read from Nomad"}
	ambiguousAlloc  = &Reason{Other, "two allocations share this short ID: use the full one"}
	hostUnresolved  = &Reason{NotReady, "the service's hostname has not resolved yet"}
	aliasDeadEnd    = &Reason{Other, "the service's address is a name that leads to no address"}
)
