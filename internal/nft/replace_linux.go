package nft

import (
	"encoding/binary"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"github.com/ti-mo/netfilter"
	"golang.org/x/sys/unix"
)

// SetOriginalZone has the kernel look for the packet's flow in a zone, and for the replies
// to it where it always does. Only ReplaceRules can write it.
func SetOriginalZone(zone uint16) Rule {
	return Rule{
		&expr.Immediate{Register: First, Data: binary.NativeEndian.AppendUint16(nil, zone)},
		originalZone{&expr.Ct{Key: expr.CtKeyZONE, Register: First, SourceRegister: true}},
	}
}

// InZone matches the packets of the flows in a zone, in both directions.
func InZone(zone uint16) Rule {
	return Join(Rule{&expr.Ct{Key: expr.CtKeyZONE, Register: First}}, Equals(binary.NativeEndian.AppendUint16(nil, zone)))
}

// originalZone has a direction, which the library leaves out of a zone.
type originalZone struct{ *expr.Ct }

func (z originalZone) encode() ([]byte, error) {
	const original = 0
	return netfilter.MarshalAttributes([]netfilter.Attribute{
		text(unix.NFTA_EXPR_NAME, "ct"),
		{Type: unix.NFTA_EXPR_DATA, Nested: true, Children: []netfilter.Attribute{
			{Type: unix.NFTA_CT_KEY, Data: netfilter.Uint32Bytes(uint32(z.Key))},
			{Type: unix.NFTA_CT_SREG, Data: netfilter.Uint32Bytes(z.Register)},
			{Type: unix.NFTA_CT_DIRECTION, Data: []byte{original}},
		}},
	})
}

// ReplaceRules adds the chains that are missing, and then replaces all of the table's rules in one step.
// The sets and objects that they name must exist.
func (t *Table) ReplaceRules(chains ...Chain) error {
	inTable := text(unix.NFTA_RULE_TABLE, t.Name)
	batch := batch{}
	batch.add(unix.NFT_MSG_DELRULE, 0, inTable)
	for _, chain := range chains {
		for _, rule := range chain.Rules {
			expressions, err := encodeRule(rule)
			if err != nil {
				return err
			}
			batch.add(unix.NFT_MSG_NEWRULE, netlink.Create|netlink.Append, inTable, text(unix.NFTA_RULE_CHAIN, chain.Name), expressions)
		}
	}
	return t.Use(func(conn *nftables.Conn) error {
		for _, chain := range chains {
			chain.Rules = nil
			t.AddChains(conn, chain)
		}
		if err := conn.Flush(); err != nil {
			return err
		}
		return batch.commit(t.socket)
	})
}

func encodeRule(rule Rule) (netfilter.Attribute, error) {
	list := netfilter.Attribute{Type: unix.NFTA_RULE_EXPRESSIONS, Nested: true}
	for _, e := range rule {
		encoded, err := expr.Marshal(unix.NFPROTO_IPV4, e)
		if zone, ok := e.(originalZone); ok {
			encoded, err = zone.encode()
		}
		if err != nil {
			return list, err
		}
		list.Children = append(list.Children, netfilter.Attribute{Type: unix.NFTA_LIST_ELEM, Data: encoded})
	}
	return list, nil
}

// batch is the messages of one transaction, and the first error in making them.
type batch struct {
	messages []netlink.Message
	err      error
}

func (b *batch) add(message netfilter.MessageType, flags netlink.HeaderFlags, attributes ...netfilter.Attribute) {
	encoded, err := netfilter.MarshalNetlink(netfilter.Header{
		SubsystemID: netfilter.NFSubsysNFTables, MessageType: message, Family: netfilter.ProtoIPv4,
		Flags: netlink.Request | netlink.Acknowledge | flags,
	}, attributes)
	if b.messages = append(b.messages, encoded); err != nil {
		b.err = err
	}
}

func (b *batch) commit(socket *netlink.Conn) error {
	if b.err != nil {
		return b.err
	}
	marker := func(kind netlink.HeaderType) netlink.Message {
		header := binary.BigEndian.AppendUint16([]byte{unix.AF_UNSPEC, unix.NFNETLINK_V0}, unix.NFNL_SUBSYS_NFTABLES)
		return netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request}, Data: header}
	}
	all := append([]netlink.Message{marker(unix.NFNL_MSG_BATCH_BEGIN)}, b.messages...)
	_, err := socket.SendMessages(append(all, marker(unix.NFNL_MSG_BATCH_END)))
	for range b.messages {
		if err == nil {
			_, err = socket.Receive()
		}
	}
	return err
}
