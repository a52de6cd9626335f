package replica

import (
	"iter"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const (
	// chunkSize is where a message ends. It bounds what a hub holds for a follower that reads a snapshot.
	chunkSize = 32 << 10
	// fieldSize is about what a field takes besides its text.
	fieldSize = 4
)

// Snapshot returns the chunks that tell all that the replica holds. Each is valid until the next.
func (r *Replica) Snapshot(cluster string) iter.Seq[*wire.Change] {
	return func(yield func(*wire.Change) bool) {
		e := encoder{cluster: cluster, snapshot: true, yield: yield}
		e.encode(r.Services, r.Nodes, r.status, New(registry.Dump{}))
	}
}

// Diff returns the chunks that tell an update which is not yet applied. They hold only
// the registrations that differ. Each is valid until the next.
func (r *Replica) Diff(cluster string, update registry.Update) iter.Seq[*wire.Change] {
	return func(yield func(*wire.Change) bool) {
		e := encoder{cluster: cluster, yield: yield}
		e.encode(slices.Values(update.Services), slices.Values(update.Nodes), update.Status, r)
	}
}

// encoder builds each chunk in the memory of the last. A snapshot's garbage would cost a hub
// several times more than its encoding, and hundreds of followers may want one at once.
type encoder struct {
	cluster  string
	snapshot bool
	yield    func(*wire.Change) bool
	stopped  bool

	chunk *wire.Change
	size  int
	// These hold what the chunk is made of.
	text          []byte
	tags          [][]byte
	services      reused[wire.Service]
	registrations reused[wire.Registration]
	nodes         reused[wire.Node]
}

// reused hands out messages, and after a reset the same ones again.
type reused[Message any] struct {
	all  []*Message
	used int
}

func (r *reused[Message]) next() *Message {
	if r.used == len(r.all) {
		r.all = append(r.all, new(Message))
	}
	r.used++
	return r.all[r.used-1]
}

// bytes adds a text to the chunk.
func (e *encoder) bytes(text string) []byte {
	e.text, e.size = append(e.text, text...), e.size+fieldSize+len(text)
	return slices.Clip(e.text[len(e.text)-len(text):])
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
		encoded := e.nodes.next()
		*encoded = wire.Node{
			Id: e.bytes(node.ID), Name: e.bytes(node.Name), Datacenter: e.bytes(node.Datacenter), Address: e.bytes(node.Address), Gone: node.Gone,
			Ineligible: node.Ineligible, Disconnected: node.Disconnected,
		}
		e.chunk.Nodes = append(e.chunk.Nodes, encoded)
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
			part.Removed = append(part.Removed, e.bytes(before[0].ID))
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
			part.Set = append(part.Set, e.encodeRegistration(&is[i]))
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
	part := e.services.next()
	*part = wire.Service{
		Namespace: e.bytes(service.Key.Namespace),
		Name:      e.bytes(service.Key.Service),
		Set:       part.GetSet()[:0],
		Unread:    service.Unread,
		StaleFor:  encodeAge(service.StaleSince),
	}
	e.chunk.Services = append(e.chunk.Services, part)
	return part
}

func (e *encoder) startChunk() {
	e.chunk = &wire.Change{Cluster: e.cluster, Snapshot: e.snapshot, Services: e.chunk.GetServices()[:0], Nodes: e.chunk.GetNodes()[:0]}
	e.size, e.text, e.tags = 0, e.text[:0], e.tags[:0]
	e.services.used, e.registrations.used, e.nodes.used = 0, 0, 0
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

func (e *encoder) encodeRegistration(r *registry.Registration) *wire.Registration {
	for _, tag := range r.Tags {
		e.tags = append(e.tags, e.bytes(tag))
	}
	encoded := e.registrations.next()
	*encoded = wire.Registration{
		Id: e.bytes(r.ID), Job: e.bytes(r.Job), Alloc: e.bytes(r.Alloc), Node: e.bytes(r.Node), Datacenter: e.bytes(r.Datacenter),
		Tags: e.tags[len(e.tags)-len(r.Tags):], Address: e.bytes(r.Address), Port: int64(r.Port), Created: r.Created,
	}
	return encoded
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
