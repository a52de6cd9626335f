package publish

import (
	"context"
	"errors"
	"net/netip"
	"strings"
)

// Provider reads and writes one zone. One goroutine calls it at a time.
type Provider interface {
	Limits() Limits
	// Read passes on records, but for DNSSEC's own. After an error, what it
	// has passed on is not to be trusted, and the next Read replaces it.
	Read(ctx context.Context, query Query, to Receiver) error
	// Write applies all of an update or none. After an error other than
	// ErrConflict, ErrRefused or a ThrottledError, either may have happened.
	Write(ctx context.Context, update Update) error
}

// Limits is what a provider can do.
type Limits struct {
	// Transfers is set if a read covers the whole zone, or its changes. If not, it lists what a Query selects.
	Transfers bool
	// RequestsPerSecond is shared by all users of an account. Zero is no limit.
	RequestsPerSecond float64
	MinTTL            uint32
	// MaxValues and MaxClaimBytes limit one owner's share of a name, so that a change of all of it fits into one update.
	MaxValues, MaxClaimBytes int
	// BatchValues and BatchBytes limit an update of several names, as Update.size counts.
	BatchValues, BatchBytes int
}

// Scope is how much a read covers.
type Scope int

const (
	// Changes are the records that were added and removed since the last read, in that order.
	Changes Scope = iota
	// Whole replaces all that was read before.
	Whole
)

// Query is what a read is to cover.
type Query struct {
	// Scope is the least that a transfer must have.
	Scope Scope
	// A listing has the Names, and all names under Below.
	Names map[string]struct{}
	Below string
}

// Selects reports whether a listing has the records of a name.
func (q *Query) Selects(name string) bool {
	_, asked := q.Names[name]
	return asked || q.Below != "" && within(name, q.Below)
}

// Receiver takes a read record by record, since a zone may be larger than our memory.
type Receiver interface {
	// Begin comes before the first record of a transfer.
	Begin(Scope)
	Receive(Record)
}

// The errors of a Provider that call for something else than trying again.
var (
	ErrConflict = errors.New("the zone has changed since it was read")
	ErrRefused  = errors.New("the provider refused")
	ErrKey      = errors.New("the key cannot be used")
)

// Type is a record type, as a zone file spells it.
type Type string

// The types that matter to publishing.
const (
	A     Type = "A"
	AAAA  Type = "AAAA"
	SRV   Type = "SRV"
	TXT   Type = "TXT"
	CNAME Type = "CNAME"
	DNAME Type = "DNAME"
	NS    Type = "NS"
)

func (t Type) redirects() bool { return t == NS || t == DNAME }

// Value is a record without its name and TTL. Data is as in a zone file.
type Value struct {
	Type Type
	Data string
}

// NewValue spells data as claims do.
func NewValue(rrtype Type, data string) Value {
	if address, err := netip.ParseAddr(data); err == nil && rrtype == AAAA {
		data = address.String()
	}
	if rrtype == CNAME || rrtype == SRV {
		data = absolute(strings.Join(strings.Fields(data), " "))
	}
	return Value{rrtype, data}
}

func (v Value) String() string { return string(v.Type) + " " + v.Data }

// Record is one record of a read. Names are always in lower case, with the final dot.
type Record struct {
	Name string
	TTL  uint32
	Value
	Removed bool
	// Opaque describes a record that is more than its value, such as "an alias". It is never changed.
	Opaque string
}

// RRset is all records of one name and type. Without data it does not exist.
type RRset struct {
	Name string
	Type Type
	TTL  uint32
	Data []string
}

// IsSameSet compares the name and the type.
func (s RRset) IsSameSet(other RRset) bool { return s.Name == other.Name && s.Type == other.Type }

// Update is changes that take effect only if the zone holds the Conditions, which have each changed set
// among them. A provider may ignore a TTL there, and a set that is unchanged and is no TXT set: owners
// change addresses only together with claims. It may change the TTL of an unchanged TXT set.
type Update struct {
	Conditions []RRset
	Changes    []Change
}

// size counts a condition twice, since a provider may have to delete it and create it again.
func (u *Update) size() (values, bytes int) {
	add := func(set RRset, times int) {
		for _, data := range set.Data {
			values, bytes = values+times, bytes+times*len(data)
		}
	}
	for _, set := range u.Conditions {
		add(set, 2)
	}
	for _, change := range u.Changes {
		add(change.New, 1)
	}
	return values, bytes
}

// Change replaces one set.
type Change struct {
	Old, New RRset
}

// merge joins updates of different names, which may share conditions.
func merge(updates ...Update) Update {
	type key struct {
		name   string
		rrtype Type
	}
	var merged Update
	seen := map[key]bool{}
	for _, update := range updates {
		merged.Changes = append(merged.Changes, update.Changes...)
		for _, set := range update.Conditions {
			if !seen[key{set.Name, set.Type}] {
				seen[key{set.Name, set.Type}] = true
				merged.Conditions = append(merged.Conditions, set)
			}
		}
	}
	return merged
}
