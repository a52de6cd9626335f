package virtual

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/corednsnomad/coredns-nomad/internal/nft"
)

// sets are the table's sets and maps. The next release takes over holders, revision, lease
// and the routes as they are, so their names and elements are a stored format.
type sets struct {
	// holders maps an address to the Unix time until which it is reserved, or 0. The
	// comment of an element is the name.
	holders *nftables.Set
	// revision has one element, which every change replaces. Its comment is the ID of the boot.
	revision *nftables.Set
	// lease has the range's first address for as long as the rules are in force.
	lease *nftables.Set
	// uplinks has the interfaces whose packets are not translated.
	uplinks *nftables.Set
	// The rules fill these two: with the instances of recent TCP traffic, and with what became of each probe.
	reached, probes *nftables.Set
	// routes are in the order in which they are tried.
	routes [4]routeMaps
}

// routeMaps are the two look-ups of a new connection, for one kind of port.
type routeMaps struct {
	// sizes maps a route to the pickChain for its number of slots.
	sizes *nftables.Set
	// slots maps a route and a slot to a target.
	slots    *nftables.Set
	byPort   bool
	protocol uint8
}

func newSets(table *nftables.Table) sets {
	// nftables has no plain integer type for keys. A mark and a class ID are 32 bits in host order.
	address, port, number, slot := nftables.TypeIPAddr, nftables.TypeInetService, nftables.TypeMark, nftables.TypeClassID
	join, none := nftables.MustConcatSetType, nftables.TypeInvalid
	var id uint32
	set := func(name string, key, value nftables.SetDatatype) *nftables.Set {
		id++
		return &nftables.Set{Table: table, ID: id, Name: name, KeyType: key, DataType: value, IsMap: value != none}
	}
	byPort := func(name string, protocol uint8) routeMaps {
		return routeMaps{
			sizes:  set(name+"s", join(address, port), nftables.TypeVerdict),
			slots:  set(name+"-slots", join(address, port, slot), join(address, port)),
			byPort: true, protocol: protocol,
		}
	}
	s := sets{
		holders:  set("holders", address, number),
		revision: set("revision", number, none),
		lease:    set("lease", address, none),
		uplinks:  set("uplinks", nftables.TypeIFName, none),
		reached:  set("reached", join(address, port), none),
		probes:   set("probes", join(nftables.TypeInetProto, port, address, port), none),
		routes: [...]routeMaps{byPort("tcp-port", tcp), byPort("udp-port", udp), byPort("port", 0), {
			sizes: set("services", address, nftables.TypeVerdict),
			slots: set("service-slots", join(address, slot), join(address, port)),
		}},
	}
	s.lease.HasTimeout = true
	s.uplinks.KeyByteOrder = binaryutil.NativeEndian
	// Longer than the two hours after which TCP sends a keep-alive.
	s.reached.Dynamic, s.reached.HasTimeout, s.reached.Timeout, s.reached.Size = true, true, 3*time.Hour, 16384
	s.probes.Dynamic, s.probes.HasTimeout, s.probes.Timeout, s.probes.Size = true, true, time.Minute, 4*probesAtOnce
	return s
}

// written returns the sets whose elements the table's checksum covers.
func (s sets) written() []*nftables.Set {
	all := []*nftables.Set{s.holders, s.uplinks}
	for _, maps := range s.routes {
		all = append(all, maps.sizes, maps.slots)
	}
	return all
}

func (s sets) mapsFor(p port) routeMaps {
	for _, maps := range s.routes {
		if maps.byPort && p != anyPort && maps.protocol == p.protocol {
			return maps
		}
	}
	return s.routes[len(s.routes)-1]
}

// Each part of a concatenation takes four bytes.
const partSize = 4

func routeKey(at address, p port) []byte {
	if p == anyPort {
		return at.ip().AsSlice()
	}
	return nft.EncodeEndpoint(netip.AddrPortFrom(at.ip(), p.number))
}

func (t *table) revisionElement() nftables.SetElement {
	return nftables.SetElement{Key: nft.Number(t.revisionNumber), Comment: t.boot}
}

func uplinkElement(name string) nftables.SetElement {
	key := make([]byte, unix.IFNAMSIZ)
	copy(key, name)
	return nftables.SetElement{Key: key}
}

func sizeElement(key []byte, chain pickChain) nftables.SetElement {
	return nftables.SetElement{Key: key, VerdictData: &expr.Verdict{Kind: expr.VerdictGoto, Chain: chain.name()}}
}

func holderElement(r rule) nftables.SetElement {
	return nftables.SetElement{Key: r.address.ip().AsSlice(), Val: nft.Number(uint32(r.reservedUntil)), Comment: string(r.holder)}
}

func readHolder(element nftables.SetElement) (rule, error) {
	holder := name(element.Comment)
	if !holder.valid() || len(element.Key) != partSize || len(element.Val) != partSize {
		return rule{}, fmt.Errorf("the holder %x (%.200q) is not one that we wrote", element.Key, element.Comment)
	}
	return rule{address: address(binary.BigEndian.Uint32(element.Key)), reservedUntil: unixTime(binary.NativeEndian.Uint32(element.Val)), holder: holder}, nil
}

func slotElement(key []byte, slot int, to target) nftables.SetElement {
	return nftables.SetElement{Key: binary.NativeEndian.AppendUint32(key[:len(key):len(key)], uint32(slot)), Val: nft.EncodeEndpoint(to.endpoint())}
}

// readSlot takes an element of the length that the map's type gives.
func (m routeMaps) readSlot(element nftables.SetElement) (at address, p port, slot int, to target) {
	asked := nft.DecodeEndpoint(element.Key)
	if m.byPort {
		p = port{asked.Port(), m.protocol}
	}
	slot = int(binary.NativeEndian.Uint32(element.Key[len(element.Key)-partSize:]))
	return addressOf(asked.Addr()), p, slot, targetOf(nft.DecodeEndpoint(element.Val))
}
