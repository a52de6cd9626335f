package capture

import (
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/corednsnomad/coredns-nomad/internal/nft"
)

const (
	// A query is picked before the kernel looks for its flow, and translated just before
	// iptables would, where Docker and CNI put their rules. Firewalls are near 0.
	pickPriority, dnatPriority, snatPriority = -300, -110, 90
	earlyPriority, latePriority              = -290, 1000

	flowTimeouts = "queries"
	// flowTimeout replaces the kernel's 30 s. It must outlast a client's wait for an answer.
	flowTimeout = 6 * time.Second

	// Of these zones of connection tracking, one is in use at a time.
	firstZone, zones = 53000, 1024
	// metaInputKind is NFT_META_IIFKIND.
	metaInputKind = 26
)

type sets struct {
	// leased has the resolvers, and connections the ports of the node's own captured ones.
	leased, connections *nftables.Set
	// sent and arrived have each ingress by which a query has lately come, before the firewall and after it.
	sent, arrived *nftables.Set
}

// zone is where the kernel tracks the captured flows. It differs for each target, so when
// that changes or the lease ends, a client that keeps one socket no longer finds its old flow.
func (r rules) zone() uint16 {
	zone := firstZone + uint16(crc32.ChecksumIEEE([]byte(r.target.String()))%(zones/2)*2)
	if r.route == toPeer {
		zone++
	}
	return zone
}

func (r rules) chains(s sets) []nft.Chain {
	const filter, nat = nftables.ChainTypeFilter, nftables.ChainTypeNAT
	toResolver := nft.Join(nft.DestinationAddress(nft.First), nft.InSet(s.leased))
	captured := nft.InZone(r.zone())
	when := func(match, action nft.Rule) []nft.Rule { return []nft.Rule{nft.Join(match, action)} }

	var masquerade, sent, arrived []nft.Rule
	switch r.route {
	case toServer:
		fromTask := nft.Join(nft.Meta(expr.MetaKeyIIF, nft.First), nft.Differs(nft.Number(loopbackIndex)))
		key := nft.Join(captured, isNew(), fromTask, nft.Meta(expr.MetaKeyIIFNAME, nft.First), nft.Meta(expr.MetaKeyL4PROTO, unix.NFT_REG_2))
		sent, arrived = when(key, note(s.sent, 2*renewInterval)), when(key, note(s.arrived, 2*renewInterval+time.Second))
	case toPeer:
		masquerade = when(captured, nft.Rule{&expr.Masq{}})
	case toNobody:
		// Not on the way out, where the sender would get an error.
		sent = when(nft.Join(captured, isNew()), nft.Drop())
	}
	return []nft.Chain{
		{Name: "tasks", Type: filter, Hook: nftables.ChainHookPrerouting, Priority: pickPriority, Rules: when(toResolver, nft.Goto("pick-tasks"))},
		{Name: "node", Type: filter, Hook: nftables.ChainHookOutput, Priority: pickPriority, Rules: when(toResolver, nft.Goto("pick-node"))},
		{Name: "pick-tasks", Rules: r.pickTasks()},
		{Name: "pick-node", Rules: pickNode(s.connections)},
		{Name: "pick-allowed", Rules: r.pickAllowed()},

		{Name: "prerouting", Type: nat, Hook: nftables.ChainHookPrerouting, Priority: dnatPriority, Rules: when(captured, nft.Goto("translate"))},
		{Name: "output", Type: nat, Hook: nftables.ChainHookOutput, Priority: dnatPriority, Rules: when(captured, nft.Goto("translate"))},
		{Name: "translate", Rules: r.translate()},
		{Name: "postrouting", Type: nat, Hook: nftables.ChainHookPostrouting, Priority: snatPriority, Rules: masquerade},

		{Name: "before-firewall", Type: filter, Hook: nftables.ChainHookInput, Priority: earlyPriority, Rules: sent},
		{Name: "after-firewall", Type: filter, Hook: nftables.ChainHookInput, Priority: latePriority, Rules: arrived},

		{Name: "refusals-in", Type: filter, Hook: nftables.ChainHookInput, Rules: when(captured, nft.Goto("refusals"))},
		{Name: "refusals-out", Type: filter, Hook: nftables.ChainHookPostrouting, Rules: when(captured, nft.Goto("refusals"))},
		{Name: "refusals", Rules: dropRefusals()},
	}
}

// loopbackIndex is that of lo, in every network namespace.
const loopbackIndex = 1

// isQuery leaves out what is for the resolver itself, as when that is a zone's primary: updates, queries
// without recursion, and those with a record beside EDNS. Over TCP the first packet does not tell, so Relay does.
func isQuery(protocol byte) nft.Rule {
	const udpHeader, additionalLowByte = 8, 11
	query := nft.Join(nft.IsProtocol(protocol), nft.DestinationPort(nft.First), nft.Equals(binary.BigEndian.AppendUint16(nil, dnsPort)))
	if protocol == unix.IPPROTO_UDP {
		return nft.Join(query,
			transportField(udpHeader+flagsOffset, 1), nft.Mask([]byte{opcodeAndRecursion}), nft.Equals([]byte{recursionDesired}),
			transportField(udpHeader+additionalLowByte, 1), nft.Mask([]byte{0xfe}), nft.Equals([]byte{0}))
	}
	return query
}

func transportField(offset uint32, length int) nft.Rule {
	return nft.Rule{&expr.Payload{DestRegister: nft.First, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: uint32(length)}}
}

// note puts the key that begins in First into a set.
func note(set *nftables.Set, timeout time.Duration) nft.Rule {
	return nft.Rule{&expr.Dynset{SrcRegKey: nft.First, SetName: set.Name, Operation: unix.NFT_DYNSET_OP_UPDATE, Timeout: timeout}}
}

func hasName(key expr.MetaKey, name string) nft.Rule {
	return nft.Join(nft.Meta(key, nft.First), nft.Equals(append([]byte(name), make([]byte, unix.IFNAMSIZ-len(name))...)))
}

func isNew() nft.Rule {
	return nft.Join(nft.Rule{&expr.Ct{Register: nft.First, Key: expr.CtKeySTATE}}, nft.Mask(nft.Number(expr.CtStateBitNEW)), nft.Differs(nft.Number(0)))
}

// pickTasks leaves alone what the node routes for other machines.
func (r rules) pickTasks() (picks []nft.Rule) {
	for _, in := range r.blocked {
		blocked := nft.Join(hasName(expr.MetaKeyIIFNAME, in.link), isQuery(in.protocol))
		seldom := nft.Rule{&expr.Limit{Type: expr.LimitTypePkts, Rate: 3, Unit: expr.LimitTimeMinute, Burst: 1}}
		picks = append(picks, nft.Join(blocked, seldom, nft.Goto("pick-allowed")), nft.Join(blocked, nft.Accept()))
	}
	for _, kind := range []string{"bridge", "veth"} {
		fromTask := hasName(metaInputKind, kind)
		picks = append(picks,
			nft.Join(fromTask, isQuery(unix.IPPROTO_UDP), nft.Goto("pick-allowed")),
			nft.Join(fromTask, isQuery(unix.IPPROTO_TCP), nft.Goto("pick-allowed")))
	}
	return picks
}

// pickNode notes the ports of the connections that it picks. Their last packets come
// after the socket is closed, and so from no group.
func pickNode(connections *nftables.Set) []nft.Rule {
	group, ours, port := nft.Meta(expr.MetaKeySKGID, nft.First), nft.Number(exemptGroup), nft.SourcePort(nft.First)
	return []nft.Rule{
		nft.Join(group, nft.Equals(ours), nft.Accept()),
		nft.Join(isQuery(unix.IPPROTO_UDP), nft.Goto("pick-allowed")),
		nft.Join(isQuery(unix.IPPROTO_TCP), group, nft.Differs(ours), port, note(connections, time.Minute)),
		nft.Join(isQuery(unix.IPPROTO_TCP), port, nft.InSet(connections), nft.Goto("pick-allowed")),
	}
}

func (r rules) pickAllowed() (picks []nft.Rule) {
	pick := nft.Join(nft.SetOriginalZone(r.zone()), nft.Accept())
	if len(r.allow) == 0 {
		return []nft.Rule{pick}
	}
	for _, network := range r.allow {
		if network.Addr().Is4() {
			picks = append(picks, nft.Join(nft.SourceAddress(nft.First), nft.InPrefix(network), pick))
		}
	}
	return picks
}

func (r rules) translate() []nft.Rule {
	dnat := nft.Join(nft.Rule{
		&expr.Immediate{Register: nft.First, Data: r.target.Addr().AsSlice()},
		&expr.Immediate{Register: nft.Second, Data: binary.BigEndian.AppendUint16(nil, r.target.Port())},
	}, nft.DNAT())
	shortTimeout := nft.Rule{&expr.Objref{Type: int(nftables.ObjTypeCtTimeout), Name: flowTimeouts}}
	return []nft.Rule{nft.Join(isQuery(unix.IPPROTO_UDP), shortTimeout, dnat), nft.Join(isQuery(unix.IPPROTO_TCP), dnat)}
}

// dropRefusals hides a closed port. A client that is refused fails at once, and one that
// hears nothing asks again, by when the next server listens.
func dropRefusals() []nft.Rule {
	const sequenceOffset, tcpFlagsOffset, resetAndAck = 4, 13, 0x14
	tcpField := func(offset uint32, value ...byte) nft.Rule {
		return nft.Join(transportField(offset, len(value)), nft.Equals(value))
	}
	return []nft.Rule{
		nft.Join(nft.IsProtocol(unix.IPPROTO_ICMP), nft.Drop()),
		// Only the reset that answers a SYN has no sequence number.
		nft.Join(nft.IsProtocol(unix.IPPROTO_TCP), tcpField(tcpFlagsOffset, resetAndAck), tcpField(sequenceOffset, 0, 0, 0, 0), nft.Drop()),
	}
}
