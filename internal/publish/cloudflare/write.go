package cloudflare

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	// lockLabel names one CNAME beside the heartbeats. Every batch deletes it by its ID and creates it anew,
	// so a batch fails if another came since that ID was read: the ID is gone, and a second CNAME is refused.
	lockLabel = "_lock."
	// lockTries is how often a write may lose the lock to batches that are about other names.
	lockTries = 5
)

type listed struct {
	id string
	publish.Record
}

// state is the records of some names, and the lock as it was before they were read.
type state struct {
	lockID string
	byName map[string][]listed
}

// batch is one transaction, in this order.
type batch struct {
	Deletes []record `json:"deletes,omitempty"`
	Patches []record `json:"patches,omitempty"`
	Posts   []record `json:"posts,omitempty"`
}

// Write checks the conditions itself, since a batch takes none. The lock makes that hold against other owners.
func (c *Client) Write(ctx context.Context, update publish.Update) error {
	if err := c.checkZone(ctx); err != nil {
		return err
	}
	var lostWith *state
	for range lockTries {
		current, err := c.readState(ctx, update)
		if err != nil {
			return err
		}
		// If the lock has not moved, something else stood in the way.
		if !current.permits(update) || lostWith != nil && lostWith.lockID == current.lockID {
			return publish.ErrConflict
		}
		body, err := json.Marshal(c.makeBatch(current, update))
		if err != nil {
			return err
		}
		err = call(ctx, c, "/dns_records/batch", body, &reply[struct{}]{})
		if !errors.Is(err, publish.ErrConflict) || !wait.Sleep(ctx, wait.Jitter(time.Second, 4*time.Second)) {
			return err
		}
		lostWith = current
	}
	return &publish.ThrottledError{}
}

func (c *Client) lockName() string { return lockLabel + publish.OwnersName(c.zone) }

func (c *Client) readState(ctx context.Context, update publish.Update) (*state, error) {
	s := &state{byName: map[string][]listed{}}
	owners, others := publish.Query{Below: publish.OwnersName(c.zone)}, publish.Query{Names: map[string]struct{}{}}
	for _, set := range update.Conditions {
		if !owners.Selects(set.Name) {
			others.Names[set.Name] = struct{}{}
		}
	}
	keep := func(id string, r publish.Record) {
		s.byName[r.Name] = append(s.byName[r.Name], listed{id, r})
		if r.Name == c.lockName() && r.Type == publish.CNAME {
			s.lockID = id
		}
	}
	if err := c.list(ctx, owners, keep); err != nil {
		return nil, err
	}
	return s, c.list(ctx, others, keep)
}

// records leaves out those that are proxied.
func (s *state) records(set publish.RRset) []listed {
	return slices.DeleteFunc(slices.Clone(s.byName[set.Name]), func(r listed) bool { return r.Type != set.Type || r.Opaque != "" })
}

func (s *state) permits(update publish.Update) bool {
	for _, set := range update.Conditions {
		var data []string
		for _, r := range s.records(set) {
			data = append(data, r.Data)
		}
		if slices.Sort(data); !slices.Equal(data, set.Data) {
			return false
		}
	}
	// One proxied address makes all of its name's proxied.
	return !slices.ContainsFunc(update.Changes, func(change publish.Change) bool {
		adds := slices.ContainsFunc(change.New.Data, func(data string) bool { return !slices.Contains(change.Old.Data, data) })
		return adds && slices.ContainsFunc(s.byName[change.New.Name], func(r listed) bool { return r.Opaque != "" })
	})
}

// makeBatch never creates a value again that stays, since name servers get the changes one by one.
func (c *Client) makeBatch(current *state, update publish.Update) (b batch) {
	if current.lockID != "" {
		b.Deletes = append(b.Deletes, record{ID: current.lockID})
	}
	lock := publish.RRset{Name: c.lockName(), Type: publish.CNAME, TTL: Limits.MinTTL}
	b.Posts = append(b.Posts, newRecord(lock, strings.ToLower(rand.Text())+".invalid."))
	for _, change := range update.Changes {
		for _, r := range current.records(change.New) {
			if !slices.Contains(change.New.Data, r.Data) {
				b.Deletes = append(b.Deletes, record{ID: r.id})
			} else if r.TTL != change.New.TTL && change.Old.TTL != change.New.TTL {
				b.Patches = append(b.Patches, record{ID: r.id, Name: strings.TrimSuffix(r.Name, "."), Type: r.Type, TTL: change.New.TTL})
			}
		}
		for _, data := range change.New.Data {
			if !slices.Contains(change.Old.Data, data) {
				b.Posts = append(b.Posts, newRecord(change.New, data))
			}
		}
	}
	return b
}

func newRecord(set publish.RRset, data string) record {
	r := record{Name: strings.TrimSuffix(set.Name, "."), Type: set.Type, TTL: set.TTL, Content: strings.TrimSuffix(data, "."), Proxied: new(false)}
	if set.Type == publish.SRV {
		var srv srvData
		_, _ = fmt.Sscan(r.Content, &srv.Priority, &srv.Weight, &srv.Port, &srv.Target) // Cloudflare refuses one without a target.
		r.Data, _ = json.Marshal(srv)                                                   // It has only numbers and ASCII.
		r.Content = ""
	}
	return r
}
