package replica

import (
	"iter"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// chunkSize is where a message ends. It bounds what a hub holds for a follower that reads a snapshot.
const chunkSize = 32 << 10

// Snapshot returns the chunks that tell all that the replica holds.
func (r *Replica) Snapshot(cluster string) iter.Seq[*wire.Change] {
	return func(yield func(*wire.Change) bool) {
		e := encoder{cluster: cluster, snapshot: true, yield: yield}
		e.encode(r.Services, r.Nodes, r.status, New(registry.Dump{}))
	}
}

// Diff returns the chunks that tell an update which is not yet applied. They hold only
// the registrations that differ.
func (r *Replica) Diff(cluster string, update registry.Update) iter.Seq[*wire.Change] {
	return func(yield func(*wire.Change) bool) {
		e := encoder{cluster: cluster, yield: yield}
		e.encode(slices.Values(update.Services), slices.Values(update.Nodes), update.Status, r)
	}
}

type encoder struct {
	cluster  string
	snapshot bool
	yield    func(*wire.Change) bool
	stopped  bool

	chunk *wire.Change
	size  int
}

func (e *encoder) encode(services iter.Seq[registry.Service], nodes iter.Seq[registry.Node], status registry.Status, before *Replica) {
	e.startChunk()
	for service := range services {
		if e.stopped {
			return
		}
		e.addService(service, before.Service(service.Key).Registrations)
	}
	for node := range nodes {
		e.flushIfFull()
		encoded := &wire.Node{
			Id: []byte(node.ID), Name: []byte(node.Name), Datacenter: []byte(node.Datacenter), Address: []byte(node.Address), Gone: node.Gone,
			Ineligible: node.Ineligible, Disconnected: node.Disconnected,
		}
		e.chunk.Nodes = append(e.chunk.Nodes, encoded)
		e.size += proto.Size(encoded)
	}
	e.chunk.Status = encodeStatus(status)
	e.flush()
}

// addService walks two lists that are sorted by ID.
func (e *encoder) addService(service registry.Service, before []registry.Registration) {
	e.flushIfFull()
	part := e.startService(service)
	makeRoom := func() {
		if e.flushIfFull() {
			part = e.startService(service)
		}
	}
	for after := service.Registrations; len(before) > 0 || len(after) > 0; {
		if len(after) == 0 || len(before) > 0 && before[0].ID < after[0].ID {
			makeRoom()
			part.Removed = append(part.Removed, []byte(before[0].ID))
			e.size += len(before[0].ID)
			before = before[1:]
			continue
		}
		var was, is []registry.Registration
		was, before = cutID(before, after[0].ID)
		is, after = cutID(after, after[0].ID)
		if slices.EqualFunc(was, is, registry.Registration.Equal) {
			continue
		}
		for i := range is {
			makeRoom()
			encoded := encodeRegistration(&is[i])
			part.Set = append(part.Set, encoded)
			e.size += proto.Size(encoded)
		}
	}
}

// cutID splits off the leading registrations with that ID. There can be several, since long IDs are cut short.
func cutID(list []registry.Registration, id string) (matching, rest []registry.Registration) {
	count := 0
	for count < len(list) && list[count].ID == id {
		count++
	}
	return list[:count], list[count:]
}

func (e *encoder) startService(service registry.Service) *wire.Service {
	part := &wire.Service{
		Namespace: []byte(service.Key.Namespace),
		Name:      []byte(service.Key.Service),
		Unread:    service.Unread,
		StaleFor:  encodeAge(service.StaleSince),
	}
	e.chunk.Services = append(e.chunk.Services, part)
	e.size += proto.Size(part)
	return part
}

func (e *encoder) startChunk() {
	e.chunk, e.size = &wire.Change{Cluster: e.cluster, Snapshot: e.snapshot}, 0
}

func (e *encoder) flushIfFull() bool {
	isFull := e.size >= chunkSize
	if isFull {
		e.flush()
	}
	return isFull
}

func (e *encoder) flush() {
	e.stopped = e.stopped || !e.yield(e.chunk)
	e.startChunk()
}

func encodeRegistration(r *registry.Registration) *wire.Registration {
	return &wire.Registration{
		Id: []byte(r.ID), Job: []byte(r.Job), Alloc: []byte(r.Alloc), Node: []byte(r.Node), Datacenter: []byte(r.Datacenter),
		Tags: encodeTexts(r.Tags), Address: []byte(r.Address), Port: int64(r.Port), Created: r.Created,
	}
}

func encodeStatus(status registry.Status) *wire.Status {
	return &wire.Status{
		Synced: status.Synced, Index: status.Index, Newest: status.Newest, Complete: status.Complete,
		StaleFor: encodeAge(status.StaleSince), Problem: []byte(status.Problem), LastError: []byte(status.LastError),
		Partial: status.Scope.Partial, Readable: encodeTexts(status.Scope.Readable), Denied: encodeTexts(status.Scope.Denied),
		NodesLoaded: status.NodesLoaded,
	}
}

func encodeAge(since time.Time) int64 {
	if since.IsZero() {
		return 0
	}
	return max(int64(time.Since(since)), 1)
}

func encodeTexts(texts []string) [][]byte {
	var encoded [][]byte
	for _, text := range texts {
		encoded = append(encoded, []byte(text))
	}
	return encoded
}
