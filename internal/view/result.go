package view

import (
	"net/netip"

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

	Set *catalog.Set
	// Address is that of a name which has one, and no instances.
	Address  netip.Addr
	Pointers []string
	CNAME    string
	// UnknownTier is why a tier before the CNAME may have had instances.
	UnknownTier *Reason
	// Delegated is set if the Set lacks the addresses of aliases that somebody else answers.
	Delegated bool

	// nested is set for a look-up that is made to choose the tier of another.
	nested bool
	// existsButUnavailable is set if the name may have instances that cannot be given.
	existsButUnavailable bool
}

// IsAbsentFromScope reports whether a name of several namespaces is Unknown only because some are outside the scope.
func (r *Result) IsAbsentFromScope() bool {
	return r.Presence == Unknown && r.Name.Merged && r.Reason == namespaceDenied && !r.existsButUnavailable
}

// miss makes a result Absent, unless there is a reason why it is Unknown.
func (r *Result) miss(unknown *Reason) {
	r.Presence = Absent
	if unknown != nil {
		r.Presence, r.Reason = Unknown, unknown
	}
}

// unavailable makes a result Unknown, whatever may exist below its name.
func (r *Result) unavailable(why *Reason) {
	r.miss(why)
	r.existsButUnavailable = true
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
	// Denied is when Nomad refuses us, and Refused when we refuse a client.
	Denied
	Refused
)

// AliasDelegated is the reason of a Delegated result that lacks nothing else.
var AliasDelegated = &Reason{Other, "the service's address is a name that is answered elsewhere, and did not resolve"}

var (
	namespaceDenied = &Reason{Denied, "Nomad does not let this server read the namespace, or it does not fit into memory"}
	serviceUnread   = &Reason{NotReady, "the service could not be read from Nomad"}
	ambiguousAlloc  = &Reason{Other, "two allocations share this short ID: use the full one"}
	hostUnresolved  = &Reason{NotReady, "the service's hostname has not resolved yet"}
	aliasDeadEnd    = &Reason{Other, "the service's address is a name that leads to no address"}

	nodesNotLoaded = &Reason{NotReady, "the nodes have not been read from Nomad"}
	ambiguousNode  = &Reason{Other, "two nodes have this name: use the ID"}
	nodeWithoutIP  = &Reason{Other, "the node advertises no IP address"}

	virtualNotReady  = &Reason{NotReady, "virtual addresses are not set up yet"}
	ambiguousVirtual = &Reason{Other, "two namespaces have this service: add <namespace>.ns"}
)
