// Package publishtest is a primary in memory, for tests of races, faults and long
// spans of time. An end-to-end test holds it to what BIND and Knot do.
package publishtest

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/publish/rfc2136"
)

// ANY stands for all types in Get.
const ANY publish.Type = "ANY"

// maxSet is BIND's default limit.
const maxSet = 100

// Primary holds one zone. Its zero value is empty.
type Primary struct {
	mu      sync.Mutex
	names   map[string][]publish.Record
	journal []publish.Record
	denied  string
}

// Add adds records by hand. Each is "name type data".
func (p *Primary) Add(lines ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, line := range lines {
		fields := strings.SplitN(line, " ", 3)
		set := p.rrset(fields[0], publish.Type(fields[1]))
		set.Data, set.TTL = append(set.Data, fields[2]), 300
		p.replace(set)
	}
}

// Replace writes a set by hand.
func (p *Primary) Replace(set publish.RRset) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.replace(set)
}

// Delete deletes a set by hand.
func (p *Primary) Delete(name string, rrtype publish.Type) {
	p.Replace(publish.RRset{Name: name, Type: rrtype})
}

// Deny refuses the updates that change a name that matches the pattern, in place of the one denied before.
func (p *Primary) Deny(pattern string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.denied = pattern
}

// Get returns a set, with its data sorted.
func (p *Primary) Get(name string, rrtype publish.Type) publish.RRset {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.rrset(name, rrtype)
}

// Journal returns every change so far.
func (p *Primary) Journal() []publish.Record {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clip(p.journal)
}

func (p *Primary) rrset(name string, rrtype publish.Type) publish.RRset {
	set := publish.RRset{Name: name, Type: rrtype}
	for _, record := range p.names[name] {
		if record.Type == rrtype || rrtype == ANY {
			set.Data, set.TTL = append(set.Data, record.Data), record.TTL
		}
	}
	slices.Sort(set.Data)
	return set
}

func (p *Primary) replace(set publish.RRset) {
	if p.names == nil {
		p.names = map[string][]publish.Record{}
	}
	old := p.rrset(set.Name, set.Type)
	var records []publish.Record
	for _, record := range p.names[set.Name] {
		if record.Type != set.Type {
			records = append(records, record)
		} else if old.TTL != set.TTL || !slices.Contains(set.Data, record.Data) {
			record.Removed = true
			p.journal = append(p.journal, record)
		}
	}
	for _, data := range set.Data {
		record := publish.Record{Name: set.Name, TTL: set.TTL, Value: publish.Value{Type: set.Type, Data: data}}
		records = append(records, record)
		if old.TTL != set.TTL || !slices.Contains(old.Data, data) {
			p.journal = append(p.journal, record)
		}
	}
	p.names[set.Name] = records
}

// Client implements publish.Provider.
type Client struct {
	Primary *Primary
	// seen is a length of the journal, plus one.
	seen int
}

// Limits implements publish.Provider.
func (*Client) Limits() publish.Limits { return rfc2136.Limits }

// Read implements publish.Provider.
func (c *Client) Read(_ context.Context, query publish.Query, to publish.Receiver) error {
	c.Primary.mu.Lock()
	defer c.Primary.mu.Unlock()
	journal, scope := c.Primary.journal, query.Scope
	records := journal[max(c.seen-1, 0):]
	if scope == publish.Whole || c.seen == 0 {
		scope, records = publish.Whole, nil
		for _, name := range slices.Sorted(maps.Keys(c.Primary.names)) {
			records = append(records, c.Primary.names[name]...)
		}
	}
	to.Begin(scope)
	for _, record := range records {
		to.Receive(record)
	}
	c.seen = len(journal) + 1
	return nil
}

// Recorder is a publish.Receiver that keeps everything.
type Recorder struct {
	Scope   publish.Scope
	Records []publish.Record
}

// Begin implements publish.Receiver.
func (r *Recorder) Begin(scope publish.Scope) { r.Scope = scope }

// Receive implements publish.Receiver.
func (r *Recorder) Receive(record publish.Record) { r.Records = append(r.Records, record) }

// Write implements publish.Provider.
func (c *Client) Write(_ context.Context, update publish.Update) error {
	p := c.Primary
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, set := range update.Conditions {
		if !slices.Equal(p.rrset(set.Name, set.Type).Data, set.Data) {
			return publish.ErrConflict
		}
	}
	for _, change := range update.Changes {
		if denied, _ := path.Match(p.denied, change.New.Name); denied || len(change.New.Data) > maxSet {
			return fmt.Errorf("%w the update", publish.ErrRefused)
		}
	}
	for _, change := range update.Changes {
		if len(p.rrset(change.New.Name, publish.CNAME).Data) == 0 || change.New.Type == publish.CNAME {
			p.replace(change.New)
		}
	}
	return nil
}
