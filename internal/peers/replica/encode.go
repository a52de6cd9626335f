package replica

import (
	"iter"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// chunkSize is where a message ends. It bounds what a hub holds for a follower that reads a snapshot.
const chunkSize = 32 << 10

// Snapshot returns the chunks that tell all that the replica holds.
func (r *Replica) Snapshot(cluster string) iter.Seq[wire.Borrowed] {
	return func(yield func(wire.Borrowed) bool) {
		e := encoder{cluster: cluster, snapshot: true, yield: yield}
		e.encode(r.Services, r.Nodes, r.status, New(registry.Dump{}))
	}
}

// Diff returns the chunks that tell an update which is not yet applied. They hold only the registrations that differ.
func (r *Replica) Diff(cluster string, update registry.Update) iter.Seq[wire.Borrowed] {
	return func(yield func(wire.Borrowed) bool) {
		e := encoder{cluster: cluster, yield: yield}
		e.encode(slices.Values(update.Services), slices.Values(update.Nodes), update.Status, r)
	}
}

// encoder writes the fields of peers.proto by their numbers, and each chunk in the memory of the last.
// Hundreds of followers may want a snapshot at once, and the generated types take several times as long.
type encoder struct {
	cluster  string
	snapshot bool
	yield    func(wire.Borrowed) bool
	stopped  bool

	// These are the messages under way, each of which goes into the one before. A leaf holds no other.
	downstream, change, service, leaf message
}

// message is the fields of an encoded message so far.
type message []byte

func (m message) text(field protowire.Number, text string) message {
	return protowire.AppendString(protowire.AppendTag(m, field, protowire.BytesType), text)
}

func (m message) texts(field protowire.Number, texts []string) message {
	for _, text := range texts {
		m = m.text(field, text)
	}
	return m
}

func (m message) nested(field protowire.Number, inner message) message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), inner)
}

func (m message) number(field protowire.Number, number uint64) message {
	if number == 0 {
		return m
	}
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), number)
}

func (m message) flag(field protowire.Number, isSet bool) message {
	return m.number(field, protowire.EncodeBool(isSet))
}

func (m message) age(field protowire.Number, since time.Time) message {
	if since.IsZero() {
		return m
	}
	return m.number(field, uint64(max(time.Since(since), 1)))
}

func (e *encoder) encode(services iter.Seq[registry.Service], nodes iter.Seq[registry.Node], status registry.Status, before *Replica) {
	for service := range services {
		if e.stopped {
			return
		}
		e.addService(service, before.Service(service.Key).Registrations)
	}
	for n := range nodes {
		e.flushIfFull()
		e.leaf = e.leaf[:0].text(1, n.ID).text(2, n.Name).text(3, n.Datacenter).text(4, n.Address).
			flag(5, n.Gone).flag(6, n.Ineligible).flag(7, n.Disconnected)
		e.change = e.change.nested(4, e.leaf)
	}
	e.leaf = e.leaf[:0].flag(1, status.Synced).number(2, status.Index).number(3, status.Newest).number(4, status.Complete).
		age(5, status.StaleSince).text(6, status.Problem).text(7, status.LastError).
		flag(8, status.Scope.Partial).texts(9, status.Scope.Readable).texts(10, status.Scope.Denied).flag(11, status.NodesLoaded)
	e.change = e.change.nested(5, e.leaf)
	e.flush()
}

func (e *encoder) addService(service registry.Service, before registry.Registrations) {
	e.flushIfFull()
	for id, r := range service.Registrations.PatchSince(before) {
		if len(e.change)+len(e.service) >= chunkSize {
			e.endService(service)
			e.flush()
		}
		if r == nil {
			e.addRemoved(id)
		} else {
			e.addRegistration(r)
		}
	}
	e.endService(service)
}

func (e *encoder) addRegistration(r *registry.Registration) {
	e.leaf = e.leaf[:0].text(1, r.ID).text(2, r.Job).text(3, r.Alloc).text(4, r.Node).text(5, r.Datacenter).
		texts(6, r.Tags).text(7, r.Address).number(8, uint64(r.Port)).number(9, r.Created)
	e.service = e.service.nested(3, e.leaf)
}

func (e *encoder) addRemoved(id string) { e.service = e.service.text(4, id) }

func (e *encoder) endService(s registry.Service) {
	e.service = e.service.text(1, s.Key.Namespace).text(2, s.Key.Service).flag(5, s.Unread).age(6, s.StaleSince)
	e.change, e.service = e.change.nested(3, e.service), e.service[:0]
}

func (e *encoder) flushIfFull() {
	if len(e.change) >= chunkSize {
		e.flush()
	}
}

func (e *encoder) flush() {
	e.change = e.change.text(1, e.cluster).flag(2, e.snapshot)
	e.downstream, e.change = e.downstream[:0].nested(4, e.change), e.change[:0]
	e.stopped = e.stopped || !e.yield(wire.Borrowed(e.downstream))
}
