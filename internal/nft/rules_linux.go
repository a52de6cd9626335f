package nft

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Rule is a rule, or a part of one.
type Rule []expr.Any

// Join makes a rule of its parts.
func Join(parts ...Rule) Rule { return slices.Concat(parts...) }

// A value is loaded into First. A concatenation goes on in the registers of 32 bits that follow.
const (
	First  = unix.NFT_REG_1
	Second = unix.NFT_REG32_01
	Third  = unix.NFT_REG32_02
	Fourth = unix.NFT_REG32_03
)

// SourceAddress loads ip saddr.
func SourceAddress(into uint32) Rule { return load(into, expr.PayloadBaseNetworkHeader, 12, 4) }

// DestinationAddress loads ip daddr.
func DestinationAddress(into uint32) Rule { return load(into, expr.PayloadBaseNetworkHeader, 16, 4) }

// SourcePort loads th sport.
func SourcePort(into uint32) Rule { return load(into, expr.PayloadBaseTransportHeader, 0, 2) }

// DestinationPort loads th dport.
func DestinationPort(into uint32) Rule { return load(into, expr.PayloadBaseTransportHeader, 2, 2) }

func load(into uint32, base expr.PayloadBase, offset, length uint32) Rule {
	return Rule{&expr.Payload{DestRegister: into, Base: base, Offset: offset, Len: length}}
}

// Meta loads a fact about the packet.
func Meta(key expr.MetaKey, into uint32) Rule { return Rule{&expr.Meta{Key: key, Register: into}} }

// Equals matches if First has the value.
func Equals(value []byte) Rule {
	return Rule{&expr.Cmp{Op: expr.CmpOpEq, Register: First, Data: value}}
}

// Differs matches unless First has the value.
func Differs(value []byte) Rule {
	return Rule{&expr.Cmp{Op: expr.CmpOpNeq, Register: First, Data: value}}
}

// Mask clears the other bits of First.
func Mask(bits []byte) Rule {
	return Rule{&expr.Bitwise{SourceRegister: First, DestRegister: First, Len: uint32(len(bits)), Mask: bits, Xor: make([]byte, len(bits))}}
}

// Network turns the address in First into that of its network, of the prefix's size.
func Network(prefix netip.Prefix) Rule { return Mask(net.CIDRMask(prefix.Bits(), 32)) }

// InPrefix matches if the prefix has the address in First.
func InPrefix(prefix netip.Prefix) Rule {
	return Join(Network(prefix), Equals(prefix.Addr().AsSlice()))
}

// InSet matches if the set has the key that begins in First.
func InSet(set *nftables.Set) Rule {
	return Rule{&expr.Lookup{SourceRegister: First, SetName: set.Name, SetID: set.ID}}
}

// LookUp is InSet for a map, whose value it loads. That of a verdict map goes into NFT_REG_VERDICT.
func LookUp(set *nftables.Set, into uint32) Rule {
	return Rule{&expr.Lookup{SourceRegister: First, IsDestRegSet: true, DestRegister: into, SetName: set.Name, SetID: set.ID}}
}

// IsProtocol matches a protocol such as unix.IPPROTO_TCP.
func IsProtocol(protocol byte) Rule {
	return Join(Meta(expr.MetaKeyL4PROTO, First), Equals([]byte{protocol}))
}

// IsInvalid matches a packet that the kernel assigns to no flow.
func IsInvalid() Rule { return hasBit(expr.CtKeySTATE, expr.CtStateBitINVALID) }

// WasSentTo matches the packets of a flow whose destination was translated from one in the prefix.
func WasSentTo(prefix netip.Prefix) Rule {
	return Join(hasBit(expr.CtKeySTATUS, statusDNAT), Rule{&expr.Ct{Register: First, Key: expr.CtKeyDST}}, InPrefix(prefix))
}

func hasBit(key expr.CtKey, bit uint32) Rule {
	return Join(Rule{&expr.Ct{Register: First, Key: key}}, Mask(Number(bit)), Differs(Number(0)))
}

// DNAT translates the destination to the address in First and the port in Second.
func DNAT() Rule {
	return Rule{&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: First, RegProtoMin: Second}}
}

// Accept leaves the packet to the other chains of its hook.
func Accept() Rule { return Rule{&expr.Verdict{Kind: expr.VerdictAccept}} }

// Drop ends the packet.
func Drop() Rule { return Rule{&expr.Verdict{Kind: expr.VerdictDrop}} }

// Goto goes on in another chain.
func Goto(chain string) Rule { return Rule{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}} }

// Jump is Goto that comes back.
func Jump(chain string) Rule { return Rule{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }

// Number encodes 32 bits in host order, as marks, priorities and interface indexes are.
func Number(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

// EncodeEndpoint encodes ipv4_addr . inet_service. Each part of a concatenation takes four bytes.
func EncodeEndpoint(endpoint netip.AddrPort) []byte {
	return append(binary.BigEndian.AppendUint16(endpoint.Addr().AsSlice(), endpoint.Port()), 0, 0)
}

// DecodeEndpoint undoes EncodeEndpoint.
func DecodeEndpoint(data []byte) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(data)), binary.BigEndian.Uint16(data[4:]))
}
