package publish

import (
	"context"
	"errors"
)

// Provider reads and writes one zone. One goroutine calls it at a time.
type Provider interface {
	// Read passes on at least what the scope asks for, but for DNSSEC's own records. After an
	// error, what it has passed on is not to be trusted, and the next Read replaces it.
	Read(ctx context.Context, scope Scope, to Receiver) error
	// Write applies all of an update or none. After an error that is neither
	// ErrConflict nor ErrRefused, either may have happened.
	Write(ctx context.Context, update Update) error
}

// Scope is how much a read covers.
type Scope int

const (
	// Changes are the records that were added and removed since the last read, in that order.
	Changes Scope = iota
	// Whole replaces all that was read before.
	Whole
)

// Receiver takes a read record by record, since a zone may be larger than our memory.
type Receiver interface {
	// Begin comes before the first record.
	Begin(Scope)
	Receive(Record)
}

// The errors of a Provider that call for something else than trying again.
var (
	ErrConflict = errors.New("the zone has changed since it was read")
	ErrRefused  = errors.New("the primary refused")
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

func (v Value) String() string { return string(v.Type) + " " + v.Data }

// Record is one record of a read. Names are always in lower case, with the final dot.
type Record struct {
	Name string
	TTL  uint32
	Value
	Removed bool
}

// RRset is all records of one name and type. Without data it does not exist.
type RRset struct {
	Name string
	Type Type
	TTL  uint32
	Data []string
}

// Update is changes that take effect only if the zone holds exactly the
// Conditions, TTLs aside. Each changed set is among them.
type Update struct {
	Conditions []RRset
	Changes    []Change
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
