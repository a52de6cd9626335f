package replica

import (
	"errors"
	"fmt"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// ErrTooLarge is the error of a change that does not fit into the decoder's limit.
var ErrTooLarge = errors.New("the records are too large")

// listedSize is what it takes to remember that a change has named a service, a registration or a node.
const listedSize = 100

// Decoder puts the chunks from one connection together, for one replica. It keeps only
// the services that differ from the replica's, so a snapshot makes no second copy.
type Decoder struct {
	replica  *Replica
	interner *registry.Interner
	limit    int
	// following is set once a snapshot has come, which all other changes build on.
	following bool
	// keepingNodes is set while the replica has nodes, and the hub has shown none.
	keepingNodes bool

	// The rest is the change under way.
	update registry.Update
	// held is the bytes that it takes, and growth those by which it changes the replica's Size.
	held, growth int
	// part is the last service so far, which the next chunk may go on with.
	part     *part
	services map[registry.Key]bool
	nodes    map[string]bool
}

// part is what a change says of one service.
type part struct {
	registry.Service
	set     []registry.Registration
	removed []string
	// size is the bytes of its registrations.
	size int
}

// NewDecoder returns a decoder that expects a snapshot. Nothing but its own updates may
// change the replica's services while it is in use. It lets the replica's Size grow up to the limit.
func (r *Replica) NewDecoder(interner *registry.Interner, limit int) *Decoder {
	return &Decoder{replica: r, interner: interner, limit: limit}
}

// KeepNodes leaves the replica its nodes until the hub has loaded some. Call it before Add.
func (d *Decoder) KeepNodes() { d.keepingNodes = true }

// Add takes in a chunk. With the last of a change it returns the update, which the caller
// must apply. After an error the decoder is of no further use.
func (d *Decoder) Add(chunk *wire.Change) (update registry.Update, complete bool, err error) {
	switch {
	case chunk.GetSnapshot() == d.following:
		return update, false, errors.New("expected one snapshot, and then changes")
	case d.held > d.limit:
		return update, false, ErrTooLarge
	case d.services == nil:
		d.services, d.nodes = map[registry.Key]bool{}, map[string]bool{}
	}
	for _, service := range chunk.GetServices() {
		err := d.addService(service)
		if err != nil {
			return update, false, err
		}
	}
	for _, node := range chunk.GetNodes() {
		d.addNode(node)
	}
	if chunk.GetStatus() == nil {
		return update, false, nil
	}
	d.finishService()
	if !d.following {
		d.removeUnlistedServices()
	}
	if d.growth > 0 && d.replica.size+d.growth > d.limit {
		return update, false, ErrTooLarge
	}
	return d.finishChange(decodeStatus(chunk.GetStatus())), true, nil
}

func (d *Decoder) finishChange(status registry.Status) registry.Update {
	keepsNodes := d.keepingNodes && !status.NodesLoaded
	switch {
	case keepsNodes:
		d.update.Nodes, status.NodesLoaded = nil, true
	case !d.following || d.keepingNodes: // A hub's first nodes come in one change.
		d.removeUnlistedNodes()
	}
	update := d.update
	update.Status = status
	*d = Decoder{replica: d.replica, interner: d.interner, limit: d.limit, following: true, keepingNodes: keepsNodes}
	return update
}

func (d *Decoder) addService(encoded *wire.Service) error {
	key := registry.Key{Namespace: string(encoded.GetNamespace()), Service: string(encoded.GetName())}
	if d.part == nil || d.part.Key != key {
		if d.services[key] {
			return fmt.Errorf("the service %.80q comes twice", key.Service)
		}
		d.finishService()
		d.services[key] = true
		d.held += listedSize + len(key.Namespace) + len(key.Service)
		d.part = &part{Service: registry.Service{Key: key, Unread: encoded.GetUnread(), StaleSince: decodeAge(encoded.GetStaleFor())}}
	}
	p := d.part
	for _, registration := range encoded.GetSet() {
		if len(p.set) > 0 && p.set[len(p.set)-1].ID > string(registration.GetId()) {
			return fmt.Errorf("the registrations of %.80q are out of order", key.Service)
		}
		decoded := decodeRegistration(registration)
		size := d.interner.Compact(&decoded)
		p.set, p.size, d.held = append(p.set, decoded), p.size+size, d.held+size
	}
	for _, id := range encoded.GetRemoved() {
		p.removed, d.held = append(p.removed, string(id)), d.held+listedSize+len(id)
	}
	return nil
}

func (d *Decoder) finishService() {
	if d.part == nil {
		return
	}
	service, held := d.part.Service, d.replica.Service(d.part.Key)
	if d.following {
		service.Registrations = held.Registrations.Patch(d.part.set, d.part.removed)
	} else {
		service.Registrations = held.Registrations.Replace(d.part.set)
	}
	if service.Registrations.Equal(held.Registrations) && service.Unread == held.Unread && service.StaleSince.Equal(held.StaleSince) {
		d.held -= d.part.size
		return
	}
	d.growth += service.Size() - held.Size()
	d.update.Services = append(d.update.Services, service)
}

func (d *Decoder) addNode(encoded *wire.Node) {
	node := registry.Node{
		ID: string(encoded.GetId()), Name: string(encoded.GetName()), Datacenter: string(encoded.GetDatacenter()),
		Address: string(encoded.GetAddress()), Gone: encoded.GetGone(), Ineligible: encoded.GetIneligible(), Disconnected: encoded.GetDisconnected(),
	}
	d.nodes[node.ID] = true
	d.held += listedSize + len(node.ID) + len(node.Name) + len(node.Datacenter) + len(node.Address)
	if held, _ := d.replica.nodes.Get(node); node != held {
		d.update.Nodes = append(d.update.Nodes, node)
	}
}

func (d *Decoder) removeUnlistedServices() {
	for service := range d.replica.Services {
		if !d.services[service.Key] {
			d.update.Services = append(d.update.Services, registry.Service{Key: service.Key})
			d.growth -= service.Size()
		}
	}
}

func (d *Decoder) removeUnlistedNodes() {
	for node := range d.replica.Nodes {
		if !d.nodes[node.ID] {
			d.update.Nodes = append(d.update.Nodes, registry.Node{ID: node.ID, Gone: true})
		}
	}
}

func decodeRegistration(encoded *wire.Registration) registry.Registration {
	return registry.Registration{
		ID: string(encoded.GetId()), Job: string(encoded.GetJob()), Alloc: string(encoded.GetAlloc()),
		Node: string(encoded.GetNode()), Datacenter: string(encoded.GetDatacenter()), Tags: decodeTexts(encoded.GetTags()),
		Address: string(encoded.GetAddress()), Port: int(encoded.GetPort()), Created: encoded.GetCreated(),
	}
}

func decodeStatus(encoded *wire.Status) registry.Status {
	return registry.Status{
		Loaded: true, Synced: encoded.GetSynced(),
		Index: encoded.GetIndex(), Newest: encoded.GetNewest(), Complete: encoded.GetComplete(),
		StaleSince: decodeAge(encoded.GetStaleFor()), Problem: string(encoded.GetProblem()), LastError: string(encoded.GetLastError()),
		Scope: registry.Scope{
			Partial: encoded.GetPartial(), Readable: decodeTexts(encoded.GetReadable()), Denied: decodeTexts(encoded.GetDenied()),
		},
		NodesLoaded: encoded.GetNodesLoaded(),
	}
}

func decodeAge(nanoseconds int64) time.Time {
	if nanoseconds <= 0 {
		return time.Time{}
	}
	return time.Now().Add(-time.Duration(nanoseconds))
}

func decodeTexts(encoded [][]byte) []string {
	var texts []string
	for _, text := range encoded {
		texts = append(texts, string(text))
	}
	return texts
}
