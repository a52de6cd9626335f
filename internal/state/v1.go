package state

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/corednsnomad/coredns-nomad/internal/jsonstream"
	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Version 1 of the format. These types are kept apart from the live ones, and may
// only gain optional members, which older releases ignore. Services, registrations
// and nodes are converted one at a time, so that the data is never in memory twice.
type (
	fileV1 struct {
		Serial   uint32      `json:"serial"`
		Clusters []clusterV1 `json:"clusters"`
	}
	clusterV1 struct {
		Name   string `json:"name"`
		Origin Origin `json:"origin"`
		// AsOf is the last moment at which the data was known to be current.
		AsOf        time.Time          `json:"as_of"`
		Index       uint64             `json:"index"`
		Newest      uint64             `json:"newest,omitzero"`
		Complete    uint64             `json:"complete,omitzero"`
		Scope       scopeV1            `json:"scope,omitzero"`
		Services    []registry.Service `json:"services"`
		NodesLoaded bool               `json:"nodes_loaded,omitzero"`
		Nodes       []registry.Node    `json:"nodes,omitempty"`
		trimmed     bool
	}
	scopeV1 struct {
		Partial  bool     `json:"partial,omitzero"`
		Readable []string `json:"readable,omitempty"`
		Denied   []string `json:"denied,omitempty"`
	}
	serviceV1 struct {
		Namespace     string                  `json:"namespace"`
		Name          string                  `json:"name"`
		Registrations []registry.Registration `json:"registrations"`
		Unread        bool                    `json:"unread,omitzero"`
		StaleSince    time.Time               `json:"stale_since,omitzero"`
	}
	registrationV1 struct {
		ID         string   `json:"id"`
		Job        string   `json:"job"`
		Alloc      string   `json:"alloc"`
		Node       string   `json:"node"`
		Datacenter string   `json:"datacenter"`
		Tags       []string `json:"tags,omitempty"`
		Address    string   `json:"address"`
		Port       int      `json:"port"`
		Created    uint64   `json:"created"`
	}
	nodeV1 struct {
		ID         string `json:"id"`
		Name       string `json:"name"`
		Datacenter string `json:"datacenter"`
		Address    string `json:"address"`
		Gone       bool   `json:"gone,omitzero"`

		Ineligible   bool `json:"ineligible,omitzero"`
		Disconnected bool `json:"disconnected,omitzero"`
	}
)

func asOf(status *registry.Status) time.Time { return cmp.Or(status.StaleSince, time.Now()).UTC() }

// notAfterNow is for data from the future, after the clock was set back. That must still age.
func notAfterNow(at time.Time) time.Time {
	if now := time.Now(); at.After(now) {
		return now
	}
	return at
}

func writeV1(out io.Writer, file File) error {
	stored := fileV1{Serial: file.Serial}
	for _, cluster := range file.Clusters {
		status := &cluster.Dump.Status
		stored.Clusters = append(stored.Clusters, clusterV1{
			Name: cluster.Name, Origin: cluster.Origin, AsOf: asOf(status),
			Index: status.Index, Newest: status.Newest, Complete: status.Complete, Scope: scopeV1(status.Scope), Services: cluster.Dump.Services,
			NodesLoaded: status.NodesLoaded, Nodes: cluster.Dump.Nodes,
		})
	}
	var registrations []registry.Registration // One service's at a time.
	return json.MarshalWrite(out, stored, jsontext.AllowInvalidUTF8(true), json.WithMarshalers(json.JoinMarshalers(
		json.MarshalToFunc(func(encoder *jsontext.Encoder, s *registry.Service) error {
			registrations = registrations[:0]
			for r := range s.Registrations.All {
				registrations = append(registrations, *r)
			}
			return json.MarshalEncode(encoder, &serviceV1{s.Key.Namespace, s.Key.Service, registrations, s.Unread, s.StaleSince.UTC()})
		}),
		json.MarshalToFunc(func(encoder *jsontext.Encoder, r *registry.Registration) error {
			memory.Pace()
			return json.MarshalEncode(encoder, (*registrationV1)(r))
		}),
		json.MarshalToFunc(func(encoder *jsontext.Encoder, node *registry.Node) error {
			return json.MarshalEncode(encoder, (*nodeV1)(node))
		}),
	)))
}

const (
	// maxString is where a text is cut. Earlier releases saved tags of any length.
	maxString = 128 << 10
	// itemCost is about what a service, a node or a cluster takes, besides its texts.
	itemCost = 96
)

// readerV1 decodes a file in bounded memory. It leaves out the services that do not fit,
// and gives up if anything else takes that much.
type readerV1 struct {
	// kept counts all but the finished services, which served does, as they are going to be held.
	limit, kept, served int
	interner            *registry.Interner
	// lastService lends its memory to the next.
	lastService serviceV1
	// namespace is that of the last service.
	namespace string
	// cut are the namespaces of the present cluster that have lost services.
	cut []string
}

type memoryError struct{ limit int }

func (e memoryError) Error() string {
	return fmt.Sprintf("its data needs more than the %d MiB for records", e.limit>>20)
}

func (r *readerV1) keep(bytes int) error {
	// A record set takes twice what its registrations do.
	if r.kept += bytes; r.kept > r.limit/2 {
		return memoryError{r.limit}
	}
	return nil
}

func readV1(in io.Reader, memoryLimit int) (File, error) {
	r := &readerV1{limit: memoryLimit, interner: registry.NewInterner()}
	decoder := jsonstream.NewDecoder(in, maxString)
	var stored fileV1
	err := json.UnmarshalDecode(decoder, &stored, json.WithUnmarshalers(json.JoinUnmarshalers(
		json.UnmarshalFromFunc(r.cluster), json.UnmarshalFromFunc(r.services), json.UnmarshalFromFunc(r.service), json.UnmarshalFromFunc(r.registration),
		json.UnmarshalFromFunc(r.node), json.UnmarshalFromFunc(r.texts),
	)))
	if err != nil {
		return File{}, err
	}
	file := File{Serial: stored.Serial}
	for _, share := range stored.Clusters {
		status := registry.Status{
			Loaded: true, NodesLoaded: share.NodesLoaded, Index: share.Index, Scope: registry.Scope(share.Scope), StaleSince: notAfterNow(share.AsOf),
			Newest: share.Newest, Complete: share.Complete,
		}
		dump := registry.Dump{Services: share.Services, Nodes: share.Nodes, Status: status}
		file.Clusters = append(file.Clusters, Cluster{Name: share.Name, Origin: share.Origin, Dump: dump, trimmed: share.trimmed})
	}
	return file, jsonstream.End(decoder)
}

func (r *readerV1) cluster(decoder *jsontext.Decoder, cluster *clusterV1) error {
	type plain clusterV1
	if err := json.UnmarshalDecode(decoder, (*plain)(cluster)); err != nil {
		return err
	}
	if len(r.cut) > 0 {
		cluster.Scope.Denied = slices.Compact(slices.Sorted(slices.Values(append(cluster.Scope.Denied, r.cut...))))
		cluster.trimmed, r.cut = true, nil
	}
	return r.keep(4*itemCost + len(cluster.Name) + len(cluster.Origin.Region) + len(cluster.Origin.Filter))
}

// services gives a cluster the room that those before it have left.
func (r *readerV1) services(decoder *jsontext.Decoder, services *[]registry.Service) error {
	var dump registry.Dump
	room, size, before := max(r.limit-r.served, 0), 0, r.kept
	err := jsonstream.Each(decoder, func(service *registry.Service) error {
		if service.Gone() {
			return nil // It stays in kept, so an endless list of them is given up.
		}
		r.kept, dump.Services = before, append(dump.Services, *service)
		if size += service.Size(); size > room {
			dump.Trim(room - room/8) // With room to spare, or each further service would cost a trim.
			size = dump.Size()
		}
		return nil
	})
	*services, r.cut, r.served = dump.Services, append(r.cut, dump.Status.Scope.Denied...), r.served+size
	return err
}

func (r *readerV1) service(decoder *jsontext.Decoder, service *registry.Service) error {
	stored := &r.lastService
	*stored = serviceV1{Registrations: stored.Registrations[:0]}
	if err := json.UnmarshalDecode(decoder, stored); err != nil {
		return err
	}
	size := itemCost + len(stored.Name)
	if stored.Namespace != r.namespace {
		r.namespace = stored.Namespace
		size += len(stored.Namespace)
	}
	*service = registry.Service{
		Key:           registry.Key{Namespace: r.namespace, Service: stored.Name},
		Registrations: registry.RegistrationsOf(stored.Registrations...),
		Unread:        stored.Unread,
		StaleSince:    stored.StaleSince,
	}
	return r.keep(size)
}

func (r *readerV1) registration(decoder *jsontext.Decoder, registration *registry.Registration) error {
	before := r.kept
	if err := json.UnmarshalDecode(decoder, (*registrationV1)(registration)); err != nil {
		return err
	}
	r.kept = before // The tags were counted, but are most often shared.
	return r.keep(r.interner.Compact(registration))
}

func (r *readerV1) node(decoder *jsontext.Decoder, node *registry.Node) error {
	if err := json.UnmarshalDecode(decoder, (*nodeV1)(node)); err != nil {
		return err
	}
	return r.keep(itemCost + len(node.ID) + len(node.Name) + len(node.Datacenter) + len(node.Address))
}

func (r *readerV1) texts(decoder *jsontext.Decoder, texts *[]string) error {
	const textCost = 32 // Its header, and as much again for the slice's room.
	return jsonstream.Each(decoder, func(text *string) error {
		*texts = append(*texts, *text)
		return r.keep(textCost + len(*text))
	})
}
