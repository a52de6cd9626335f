package publishtest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
)

// mirror is the zone as a provider's reads have shown it.
type mirror struct {
	*testing.T
	provider publish.Provider
	query    publish.Query
	records  []publish.Record
}

func (m *mirror) Begin(scope publish.Scope) {
	if scope == publish.Whole {
		m.records = nil
	}
}

func (m *mirror) Receive(record publish.Record) {
	if record.Removed {
		m.records = slices.DeleteFunc(m.records, func(r publish.Record) bool { return r.Name == record.Name && r.Value == record.Value })
	} else if m.query.Selects(record.Name) {
		m.records = append(m.records, record)
	}
}

func (m *mirror) read() {
	m.Helper()
	if !m.provider.Limits().Transfers {
		m.records = nil
	}
	if err := m.provider.Read(m.Context(), m.query, m); err != nil {
		m.Fatal(err)
	}
}

func (m *mirror) get(like publish.RRset) publish.RRset {
	set := publish.RRset{Name: like.Name, Type: like.Type}
	for _, record := range m.records {
		if record.Name == set.Name && record.Type == set.Type {
			set.Data, set.TTL = append(set.Data, record.Data), record.TTL
		}
	}
	slices.Sort(set.Data)
	return set
}

// replace writes the sets over what was last read, and checks the result. A condition stands in for
// what was read of its set. If it is of a set that is not written, that set need not keep its TTL.
func (m *mirror) replace(what string, want error, conditions []publish.RRset, sets ...publish.RRset) {
	m.Helper()
	update, expected := publish.Update{Conditions: conditions}, sets
	if want != nil {
		expected = nil
	}
	for _, set := range sets {
		old := m.get(set)
		if want != nil {
			expected = append(expected, old)
		}
		if at := slices.IndexFunc(conditions, set.IsSameSet); at >= 0 {
			old = conditions[at]
		} else {
			update.Conditions = append(update.Conditions, old)
		}
		update.Changes = append(update.Changes, publish.Change{Old: old, New: set})
	}
	if err := m.provider.Write(m.Context(), update); !errors.Is(err, want) {
		m.Fatalf("%s: got %v, want %v", what, err, want)
	}
	m.read()
	for _, set := range expected {
		if got := m.get(set); !slices.Equal(got.Data, set.Data) || len(set.Data) > 0 && got.TTL != set.TTL {
			m.Fatalf("%s: got %v, want %v", what, got, set)
		}
	}
}

// Conform checks all that a Publisher needs of a provider. It writes only names that have
// "conformance" in them, and removes those if it passes, so the zone may be a real one.
func Conform(t *testing.T, provider publish.Provider, zone string) {
	type sets = []publish.RRset
	www, wildcard, sip := "conformance."+zone, "*.conformance."+zone, "_sip._udp.conformance."+zone
	claims, heartbeat := "*.conformance._name._nomad."+zone, "conformance."+publish.OwnersName(zone)
	set := func(name string, rrtype publish.Type, data ...string) publish.RRset {
		return publish.RRset{Name: name, Type: rrtype, TTL: 60, Data: data}
	}
	a := func(data ...string) publish.RRset { return set(www, publish.A, data...) }
	beat := func(count int) publish.RRset {
		return publish.RRset{Name: heartbeat, Type: publish.TXT, TTL: provider.Limits().MinTTL, Data: []string{fmt.Sprintf(`"v=1" "beat=%d"`, count)}}
	}
	longClaim := `"v=1" "owner=west"` + strings.Repeat(` "a=10.0.0.1"`, 50)
	m := &mirror{T: t, provider: provider, query: publish.Query{
		Below: publish.OwnersName(zone), Names: map[string]struct{}{www: {}, wildcard: {}, sip: {}, claims: {}},
	}}
	m.read()

	m.replace("a first beat", nil, nil, beat(1))
	m.replace("a second first beat", publish.ErrConflict, sets{set(heartbeat, publish.TXT)}, beat(7))
	m.replace("a beat", nil, nil, beat(2))
	m.replace("a new name", nil, sets{beat(2)}, a("192.0.2.1"))
	m.replace("a deposed writer", publish.ErrConflict, sets{beat(1)}, a("192.0.2.9"))
	m.replace("a second value", nil, sets{m.get(beat(2))}, a("192.0.2.1", "192.0.2.2"))
	m.replace("a set that exists", publish.ErrConflict, sets{a()}, a("192.0.2.9"))
	m.replace("a set that has one more", publish.ErrConflict, sets{a("192.0.2.1")}, a())
	m.replace("a set that lacks a value", publish.ErrConflict, sets{a("192.0.2.1", "192.0.2.2", "192.0.2.3")}, a("192.0.2.1"))
	m.replace("all or nothing", publish.ErrConflict, sets{a("192.0.2.9")}, set(wildcard, publish.A, "192.0.2.1"), a())

	longer := a("192.0.2.2", "192.0.2.3")
	longer.TTL = 90
	m.replace("another TTL", nil, nil, longer)
	others := sets{
		set(wildcard, publish.AAAA, "2001:db8::1"), set(sip, publish.SRV, "0 1 80 a."+zone, "2 0 80 b."+zone),
		set(claims, publish.TXT, `"v=1" "owner=east" "srv=1,1,80,a."`, longClaim),
	}
	m.replace("a wildcard, and the other types", nil, nil, others...)

	m.replace("addresses to a CNAME", nil, nil, a(), set(www, publish.CNAME, "a.example.org."))
	m.replace("another target", nil, nil, set(www, publish.CNAME, "b.example.org."))
	m.replace("an address beside a CNAME", publish.ErrConflict, sets{set(www, publish.CNAME)}, a("192.0.2.1"))
	m.replace("a CNAME to addresses", nil, nil, set(www, publish.CNAME), a("192.0.2.1"))

	others = append(others, a(), beat(0))
	for i := range others {
		others[i].Data = nil
	}
	m.replace("the last values", nil, nil, others...)
}
