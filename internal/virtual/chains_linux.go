package virtual

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/corednsnomad/coredns-nomad/internal/nft"
)

// The chains name no service: those are in the maps. test/lab/testdata/virtual.nft has
// them as nft writes them.
const (
	translateChain = "translate"
	refuseChain    = "refuse"

	// Ours come just before those of iptables, where Docker and CNI put their rules.
	dnatPriority   = -110
	filterPriority = -10
	snatPriority   = 90

	// loopbackIndex is that of lo, in every network namespace.
	loopbackIndex = 1
	// portUnreachable is the ICMP code that makes a socket report "connection refused".
	portUnreachable = 3
)

func (t *table) fixedChains() []nft.Chain {
	const nat, filter = nftables.ChainTypeNAT, nftables.ChainTypeFilter
	toRange := nft.Join(nft.DestinationAddress(nft.First), nft.Network(t.prefix), nft.InSet(t.lease))
	fromTask := nft.Join(nft.Meta(expr.MetaKeyIIFNAME, nft.First), nft.Rule{&expr.Lookup{SourceRegister: nft.First, SetName: t.uplinks.Name, SetID: t.uplinks.ID, Invert: true}})
	refuse := nft.Join(toRange, nft.Goto(refuseChain))
	var translate []nft.Rule
	for _, maps := range t.routes {
		translate = append(translate, maps.goToPickChain())
	}
	return []nft.Chain{
		{Name: "prerouting", Type: nat, Hook: nftables.ChainHookPrerouting, Priority: dnatPriority, Rules: []nft.Rule{nft.Join(toRange, fromTask, nft.Goto(translateChain))}},
		{Name: "output", Type: nat, Hook: nftables.ChainHookOutput, Priority: dnatPriority, Rules: []nft.Rule{nft.Join(toRange, nft.Goto(translateChain))}},
		{Name: "postrouting", Type: nat, Hook: nftables.ChainHookPostrouting, Priority: snatPriority, Rules: []nft.Rule{t.masquerade()}},
		{Name: "filter-forward", Type: filter, Hook: nftables.ChainHookForward, Priority: filterPriority, Rules: []nft.Rule{refuse, t.noteReached()}},
		{Name: "filter-output", Type: filter, Hook: nftables.ChainHookOutput, Priority: filterPriority, Rules: []nft.Rule{
			refuse, t.noteReached(), t.dropStrayReset(), t.noteProbe(), nft.Join(isProbe(), nft.Drop()),
		}},
		{Name: "filter-input", Type: filter, Hook: nftables.ChainHookInput, Priority: filterPriority, Rules: []nft.Rule{
			t.guardLoopback(), t.noteReached(), t.dropStrayReset(),
		}},
		{Name: translateChain, Rules: translate},
		// What is still addressed to the range has no instance, or is a stray packet of an
		// open connection, which a reset would end.
		{Name: refuseChain, Rules: []nft.Rule{
			nft.Join(nft.IsInvalid(), nft.Drop()),
			append(nft.IsProtocol(tcp), &expr.Reject{Type: unix.NFT_REJECT_TCP_RST}),
			{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: portUnreachable}},
		}},
	}
}

// masquerade is needed because the client chose its source address for a route that the packet no
// longer takes, and a reply from the same bridge must come back through the node to be translated.
// Unless the port is random, connections that start together may be given the same one.
func (t *table) masquerade() nft.Rule {
	return append(nft.WasSentTo(t.prefix), &expr.Immediate{Register: nft.First, Data: nft.Number(0)}, setPriority(), &expr.Masq{FullyRandom: true})
}

// guardLoopback is needed because CNI lets its bridge route to 127.0.0.0/8.
func (t *table) guardLoopback() nft.Rule {
	return nft.Join(nft.DestinationAddress(nft.First), nft.InPrefix(netip.MustParsePrefix("127.0.0.0/8")),
		nft.Meta(expr.MetaKeyIIF, nft.First), nft.Differs(nft.Number(loopbackIndex)), nft.WasSentTo(t.prefix), nft.Drop())
}

func destination() nft.Rule {
	return nft.Join(nft.DestinationAddress(nft.First), nft.DestinationPort(nft.Second))
}

func addTo(set *nftables.Set) nft.Rule {
	return nft.Rule{&expr.Dynset{SrcRegKey: nft.First, SetName: set.Name, SetID: set.ID, Operation: unix.NFT_DYNSET_OP_UPDATE}}
}

func (t *table) noteReached() nft.Rule {
	fromClient := nft.Join(nft.Rule{&expr.Ct{Register: nft.First, Key: expr.CtKeyDIRECTION}}, nft.Equals([]byte{0}))
	return nft.Join(nft.WasSentTo(t.prefix), fromClient, nft.IsProtocol(tcp), destination(), addTo(t.reached))
}

// dropStrayReset saves a connection one of whose replies was out of window. The kernel does not
// translate such a segment, so it arrives where no socket is, and is answered with a reset.
func (t *table) dropStrayReset() nft.Rule {
	const flagsOffset, reset = 13, 4
	isReset := nft.Join(nft.Rule{&expr.Payload{DestRegister: nft.First, Base: expr.PayloadBaseTransportHeader, Offset: flagsOffset, Len: 1}},
		nft.Mask([]byte{reset}), nft.Differs([]byte{0}))
	return nft.Join(nft.IsInvalid(), nft.IsProtocol(tcp), isReset, destination(), nft.InSet(t.reached), nft.Drop())
}

func isProbe() nft.Rule {
	return nft.Join(nft.Meta(expr.MetaKeyPRIORITY, nft.First), nft.Equals(nft.Number(probePriority)))
}

func (t *table) noteProbe() nft.Rule {
	return nft.Join(isProbe(), nft.Meta(expr.MetaKeyL4PROTO, nft.First), nft.SourcePort(nft.Second),
		nft.DestinationAddress(nft.Third), nft.DestinationPort(nft.Fourth), addTo(t.probes))
}

// addTimeouts keeps a connection of which one side has finished sending. The kernel forgets
// it after a quiet minute, and would then not translate the other side's reply.
func (t *table) addTimeouts(conn *nftables.Conn) error {
	const name = "half-closed"
	conn.AddObj(&nftables.NamedObj{Table: t.Table.Table, Name: name, Type: nftables.ObjTypeCtTimeout, Obj: &expr.CtTimeout{
		L3Proto: unix.NFPROTO_IPV4, L4Proto: tcp,
		Policy: expr.CtStatePolicyTimeout{
			expr.CtStateTCPCLOSEWAIT: uint32(time.Hour.Seconds()),
			// The kernel's own, which the library would lower.
			expr.CtStateTCPESTABLISHED: uint32(5 * 24 * time.Hour.Seconds()),
		},
	}})
	conn.InsertRule(&nftables.Rule{
		Table: t.Table.Table, Chain: &nftables.Chain{Name: translateChain},
		Exprs: []expr.Any{&expr.Objref{Type: int(nftables.ObjTypeCtTimeout), Name: name}},
	})
	return nil
}

// pickChain is the chain that serves all routes with one number of slots.
type pickChain struct {
	maps  routeMaps
	slots int
	// loopback is set for routes that only the node itself can take.
	loopback bool
}

func pickChainOf(maps routeMaps, slots []target) pickChain {
	return pickChain{maps, len(slots), len(slots) > 0 && slots[0].isLoopback()}
}

func (c pickChain) name() string {
	if c.loopback {
		return fmt.Sprintf("%s-%d-loopback", c.maps.sizes.Name, c.slots)
	}
	return fmt.Sprintf("%s-%d", c.maps.sizes.Name, c.slots)
}

// chain has a second try, of the first slot, for a packet that picks a slot in the
// instant in which a transaction removes it.
func (c pickChain) chain() nft.Chain {
	chain := nft.Chain{Name: c.name()}
	if c.loopback { // What came in is left as it is, and so refused.
		chain.Rules = append(chain.Rules, nft.Join(nft.Meta(expr.MetaKeyIIF, nft.First), nft.Differs(nft.Number(0)), nft.Accept()))
	}
	for _, slots := range []int{c.slots, 1} {
		for _, protocol := range []uint8{tcp, udp} {
			if c.maps.protocol == 0 || c.maps.protocol == protocol {
				chain.Rules = append(chain.Rules, c.maps.pick(protocol, slots))
			}
		}
	}
	return chain
}

func (m routeMaps) loadKey() nft.Rule {
	if m.byPort {
		return destination()
	}
	return nft.DestinationAddress(nft.First)
}

func (m routeMaps) goToPickChain() nft.Rule {
	lookUp := nft.Join(m.loadKey(), nft.LookUp(m.sizes, unix.NFT_REG_VERDICT))
	if m.protocol != 0 {
		return nft.Join(nft.IsProtocol(m.protocol), lookUp)
	}
	return lookUp
}

// pick passes the slot's number through the packet's priority, which postrouting clears.
// The kernel would take it straight from numgen, but nft could not load its own listing
// of that rule, and a firewall that was saved with our table in it would fail as a whole.
func (m routeMaps) pick(protocol byte, slots int) nft.Rule {
	draw := nft.Rule{&expr.Numgen{Register: nft.First, Type: unix.NFT_NG_RANDOM, Modulus: uint32(slots)}, setPriority()}
	key := m.loadKey()
	return nft.Join(nft.IsProtocol(protocol), draw, key, nft.Meta(expr.MetaKeyPRIORITY, unix.NFT_REG32_00+uint32(len(key))),
		nft.LookUp(m.slots, nft.First), nft.DNAT())
}

func setPriority() expr.Any {
	return &expr.Meta{Key: expr.MetaKeyPRIORITY, SourceRegister: true, Register: nft.First}
}
