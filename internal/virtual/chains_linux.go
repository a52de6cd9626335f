package virtual

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// The chains, as nft would write them. They name no service: those are in the maps.
//
//	prerouting, output (nat)   ip daddr RANGE goto translate
//	translate                  ip daddr . th dport vmap @ports
//	                           ip daddr vmap @services
//	services-N, ports-N        meta priority set numgen random mod N
//	                           dnat to ip daddr [. th dport] . meta priority map @...-slots
//	postrouting (nat)          ct status dnat ct original daddr RANGE meta priority set none masquerade
//	refuse-forward, -output    ip daddr RANGE goto refuse
//	guard-loopback (input)     ip daddr 127.0.0.0/8 iif != lo ct status dnat ct original daddr RANGE drop
const (
	translateChain = "translate"
	refuseChain    = "refuse"

	// Ours come just before those of iptables, where Docker and CNI put their rules.
	dnatPriority   = -110
	refusePriority = -10
	snatPriority   = 90

	// first is the register that expressions use. A concatenation goes on in the
	// registers of 32 bits that follow it.
	first  = unix.NFT_REG_1
	second = unix.NFT_REG32_01

	// statusDNAT is IPS_DST_NAT.
	statusDNAT = 1 << 5
	// loopbackIndex is that of lo, in every network namespace.
	loopbackIndex = 1
)

func (t *table) addChain(name string, rules ...[]expr.Any) {
	t.addRules(&nftables.Chain{Table: t.table, Name: name}, rules)
}

func (t *table) addHook(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority nftables.ChainPriority, rules ...[]expr.Any) {
	t.addRules(&nftables.Chain{Table: t.table, Name: name, Type: kind, Hooknum: hook, Priority: &priority}, rules)
}

func (t *table) addRules(chain *nftables.Chain, rules [][]expr.Any) {
	t.conn.AddChain(chain)
	for _, exprs := range rules {
		t.conn.AddRule(&nftables.Rule{Table: t.table, Chain: chain, Exprs: exprs})
	}
}

func (t *table) addFixedChains() {
	t.addChain(translateChain, t.ports.goToPickChain(), t.services.goToPickChain())
	t.addHook("prerouting", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, dnatPriority, t.toRange(translateChain))
	t.addHook("output", nftables.ChainTypeNAT, nftables.ChainHookOutput, dnatPriority, t.toRange(translateChain))

	// The client chose its source address for a route that the packet no longer takes,
	// and a reply from the same bridge must come back through the node to be translated.
	masquerade := append(t.wasTranslated(), &expr.Immediate{Register: first, Data: make([]byte, 4)}, setPriority(), &expr.Masq{})
	t.addHook("postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, snatPriority, masquerade)

	// What is still addressed to the range has no instance, or is a stray packet of an
	// open connection, which a reset would end.
	t.addChain(refuseChain,
		append(hasBit(expr.CtKeySTATE, expr.CtStateBitINVALID), &expr.Verdict{Kind: expr.VerdictDrop}),
		append(isProtocol(unix.IPPROTO_TCP), &expr.Reject{Type: unix.NFT_REJECT_TCP_RST}),
		[]expr.Any{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: portUnreachable}})
	t.addHook("refuse-forward", nftables.ChainTypeFilter, nftables.ChainHookForward, refusePriority, t.toRange(refuseChain))
	t.addHook("refuse-output", nftables.ChainTypeFilter, nftables.ChainHookOutput, refusePriority, t.toRange(refuseChain))

	// CNI lets its bridge route to 127.0.0.0/8, so a job could otherwise reach whatever
	// listens on the node's loopback, by registering that address. A reset from there would not arrive.
	t.addHook("guard-loopback", nftables.ChainTypeFilter, nftables.ChainHookInput, refusePriority,
		slices.Concat(toLoopbackFromOutside(), t.wasTranslated(), []expr.Any{&expr.Verdict{Kind: expr.VerdictDrop}}))
}

func (t *table) wasTranslated() []expr.Any {
	return slices.Concat(hasBit(expr.CtKeySTATUS, statusDNAT), []expr.Any{&expr.Ct{Register: first, Key: expr.CtKeyDST}}, inPrefix(t.prefix))
}

func toLoopbackFromOutside() []expr.Any {
	return slices.Concat([]expr.Any{loadDestination()}, inPrefix(netip.MustParsePrefix("127.0.0.0/8")), []expr.Any{
		&expr.Meta{Key: expr.MetaKeyIIF, Register: first},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: first, Data: binary.NativeEndian.AppendUint32(nil, loopbackIndex)},
	})
}

// portUnreachable is the ICMP code that makes a socket report "connection refused".
const portUnreachable = 3

// pickChain is the chain that serves all routes with one number of slots.
type pickChain struct {
	maps  routeMaps
	slots int
}

func (c pickChain) name() string { return fmt.Sprintf("%s-%d", c.maps.sizes.Name, c.slots) }

// addPickChain adds a second try, of the first slot, for a packet that picks a slot
// in the instant in which a transaction removes it.
func (t *table) addPickChain(c pickChain) {
	t.addChain(c.name(),
		c.maps.pick(unix.IPPROTO_TCP, c.slots), c.maps.pick(unix.IPPROTO_UDP, c.slots),
		c.maps.pick(unix.IPPROTO_TCP, 1), c.maps.pick(unix.IPPROTO_UDP, 1))
}

func (m routeMaps) loadKey() []expr.Any {
	if !m.byPort {
		return []expr.Any{loadDestination()}
	}
	return []expr.Any{
		loadDestination(),
		&expr.Payload{DestRegister: second, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
	}
}

func (m routeMaps) goToPickChain() []expr.Any {
	return append(m.loadKey(), lookUp(m.sizes, unix.NFT_REG_VERDICT))
}

// pick passes the slot's number through the packet's priority, which postrouting clears.
// The kernel would take it straight from numgen, but nft could not load its own listing
// of that rule, and a firewall that was saved with our table in it would fail as a whole.
func (m routeMaps) pick(protocol byte, slots int) []expr.Any {
	draw := []expr.Any{&expr.Numgen{Register: first, Type: unix.NFT_NG_RANDOM, Modulus: uint32(slots)}, setPriority()}
	key := m.loadKey()
	return slices.Concat(isProtocol(protocol), draw, key, []expr.Any{
		&expr.Meta{Key: expr.MetaKeyPRIORITY, Register: unix.NFT_REG32_00 + uint32(len(key))},
		lookUp(m.slots, first),
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: first, RegProtoMin: second},
	})
}

func lookUp(set *nftables.Set, into uint32) expr.Any {
	return &expr.Lookup{SourceRegister: first, IsDestRegSet: true, DestRegister: into, SetName: set.Name, SetID: set.ID}
}

func setPriority() expr.Any {
	return &expr.Meta{Key: expr.MetaKeyPRIORITY, SourceRegister: true, Register: first}
}

func (t *table) toRange(chain string) []expr.Any {
	match := append([]expr.Any{loadDestination()}, inPrefix(t.prefix)...)
	return append(match, &expr.Verdict{Kind: expr.VerdictGoto, Chain: chain})
}

func loadDestination() expr.Any {
	return &expr.Payload{DestRegister: first, Base: expr.PayloadBaseNetworkHeader, Offset: 16, Len: 4}
}

func inPrefix(prefix netip.Prefix) []expr.Any {
	return []expr.Any{
		mask(net.CIDRMask(prefix.Bits(), 32)),
		&expr.Cmp{Op: expr.CmpOpEq, Register: first, Data: prefix.Addr().AsSlice()},
	}
}

func isProtocol(protocol byte) []expr.Any {
	return []expr.Any{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: first},
		&expr.Cmp{Op: expr.CmpOpEq, Register: first, Data: []byte{protocol}},
	}
}

func hasBit(key expr.CtKey, bit uint32) []expr.Any {
	return []expr.Any{
		&expr.Ct{Register: first, Key: key},
		mask(binary.NativeEndian.AppendUint32(nil, bit)),
		&expr.Cmp{Op: expr.CmpOpNeq, Register: first, Data: make([]byte, 4)},
	}
}

func mask(bits []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: first, DestRegister: first, Len: 4, Mask: bits, Xor: make([]byte, 4)}
}
