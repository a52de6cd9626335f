package virtual

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// sets are the table's sets and maps. The next release reads holders, revision and the
// slots back, so their names and elements are a stored format.
type sets struct {
	// holders maps an address to the Unix time until which it is reserved, or 0. The
	// comment of an element is "namespace/service".
	holders *nftables.Set
	// revision has one element, which every transaction replaces. Its comment is the ID of the boot.
	revision *nftables.Set
	// services has the routes for any port, and ports those for one.
	services, ports routeMaps
}

// routeMaps are the two look-ups of a new connection.
type routeMaps struct {
	// sizes maps a route to the pickChain for its number of slots.
	sizes *nftables.Set
	// slots maps a route and a slot to an endpoint. For an instance on this node the
	// comment of an element is "allocation registered-address:port".
	slots  *nftables.Set
	byPort bool
}

func newSets(table *nftables.Table) sets {
	// nftables has no plain integer type for keys. A mark and a class ID are 32 bits in host order.
	address, port, number, slot := nftables.TypeIPAddr, nftables.TypeInetService, nftables.TypeMark, nftables.TypeClassID
	join := nftables.MustConcatSetType
	var id uint32
	set := func(name string, key, value nftables.SetDatatype) *nftables.Set {
		id++
		return &nftables.Set{Table: table, ID: id, Name: name, KeyType: key, DataType: value, IsMap: value != nftables.TypeInvalid}
	}
	return sets{
		holders:  set("holders", address, number),
		revision: set("revision", number, nftables.TypeInvalid),
		services: routeMaps{
			sizes: set("services", address, nftables.TypeVerdict),
			slots: set("service-slots", join(address, slot), join(address, port)),
		},
		ports: routeMaps{
			sizes:  set("ports", join(address, port), nftables.TypeVerdict),
			slots:  set("port-slots", join(address, port, slot), join(address, port)),
			byPort: true,
		},
	}
}

func (s sets) all() []*nftables.Set {
	return []*nftables.Set{s.holders, s.revision, s.services.sizes, s.services.slots, s.ports.sizes, s.ports.slots}
}

func (s sets) mapsFor(port uint16) routeMaps {
	if port == anyPort {
		return s.services
	}
	return s.ports
}

// Each part of a concatenation takes four bytes.
const partSize = 4

func encodeEndpoint(endpoint netip.AddrPort) []byte {
	return append(binary.BigEndian.AppendUint16(endpoint.Addr().AsSlice(), endpoint.Port()), 0, 0)
}

func decodeEndpoint(data []byte) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(data)), binary.BigEndian.Uint16(data[partSize:]))
}

func routeKey(route netip.AddrPort) []byte {
	if route.Port() == anyPort {
		return route.Addr().AsSlice()
	}
	return encodeEndpoint(route)
}

func (t *table) revisionElement() nftables.SetElement {
	return nftables.SetElement{Key: binary.NativeEndian.AppendUint32(nil, t.revisionNumber), Comment: t.boot}
}

func sizeElement(route netip.AddrPort, chain pickChain) nftables.SetElement {
	return nftables.SetElement{Key: routeKey(route), VerdictData: &expr.Verdict{Kind: expr.VerdictGoto, Chain: chain.name()}}
}

func holderElement(address netip.Addr, r rule) nftables.SetElement {
	var until uint32
	if !r.reservedUntil.IsZero() {
		until = uint32(r.reservedUntil.Unix())
	}
	return nftables.SetElement{
		Key:     address.AsSlice(),
		Val:     binary.NativeEndian.AppendUint32(nil, until),
		Comment: r.holder.Namespace + "/" + r.holder.Service,
	}
}

func readHolder(element nftables.SetElement) (netip.Addr, rule, error) {
	namespace, name, named := strings.Cut(element.Comment, "/")
	if !named || len(element.Key) != partSize || len(element.Val) != partSize {
		return netip.Addr{}, rule{}, fmt.Errorf("the holder %x (%q) is not one that we wrote", element.Key, element.Comment)
	}
	read := rule{holder: registry.Key{Namespace: namespace, Service: name}, routes: routes{}}
	if until := binary.NativeEndian.Uint32(element.Val); until != 0 {
		read.reservedUntil = time.Unix(int64(until), 0)
	}
	return netip.AddrFrom4([4]byte(element.Key)), read, nil
}

func slotElement(route netip.AddrPort, slot int, to target) nftables.SetElement {
	element := nftables.SetElement{
		Key: binary.NativeEndian.AppendUint32(routeKey(route), uint32(slot)),
		Val: encodeEndpoint(to.endpoint),
	}
	if to.local.alloc != "" {
		element.Comment = to.local.alloc + " " + to.local.registered.String()
	}
	return element
}

// readSlot does not return the slot's number: their order does not matter.
func (m routeMaps) readSlot(element nftables.SetElement) (route netip.AddrPort, to target, err error) {
	if len(element.Key) != int(m.slots.KeyType.Bytes) || len(element.Val) != int(m.slots.DataType.Bytes) {
		return route, to, fmt.Errorf("the slot %x is not one that we wrote", element.Key)
	}
	route = decodeEndpoint(element.Key)
	if !m.byPort {
		route = netip.AddrPortFrom(route.Addr(), anyPort)
	}
	to.endpoint = decodeEndpoint(element.Val)
	if alloc, registered, local := strings.Cut(element.Comment, " "); local {
		to.local.alloc = alloc
		to.local.registered, err = netip.ParseAddrPort(registered)
	}
	return route, to, err
}
