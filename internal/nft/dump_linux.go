package nft

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"github.com/ti-mo/netfilter"
	"golang.org/x/sys/unix"
)

// dialReader returns a socket for dumps. The kernel makes its replies as large as the buffer,
// up to 32 KiB, and walks a set from its start for each.
func dialReader() (*netlink.Conn, error) {
	return netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{MessageBufferSize: 64 << 10})
}

// dump visits the kernel's replies one by one. The libraries gather them all first,
// which for a large set or a busy node takes more memory than the task has.
func dump(socket *netlink.Conn, header netfilter.Header, filter []netfilter.Attribute, visit func(netlink.Message) error) error {
	header.Family, header.Flags = netfilter.ProtoIPv4, netlink.Request|netlink.Dump
	request, err := netfilter.MarshalNetlink(header, filter)
	if err != nil {
		return err
	}
	if _, err := socket.Send(request); err != nil {
		return err
	}
	for reply, err := range socket.ReceiveIter() {
		if err == nil && reply.Header.Type != netlink.Done {
			err = visit(reply)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// dumpAttribute visits one attribute of each reply.
func (t *Table) dumpAttribute(message netfilter.MessageType, filter []netfilter.Attribute, kind uint16, visit func(*netlink.AttributeDecoder)) error {
	header := netfilter.Header{SubsystemID: netfilter.NFSubsysNFTables, MessageType: message}
	return t.Use(func(*nftables.Conn) (err error) {
		if t.reader == nil {
			if t.reader, err = dialReader(); err != nil {
				return err
			}
		}
		if err := t.reader.SetDeadline(time.Now().Add(replyTimeout)); err != nil {
			return err
		}
		return dump(t.reader, header, filter, func(reply netlink.Message) error {
			_, attributes, err := netfilter.DecodeNetlink(reply)
			if err != nil {
				return err
			}
			for attributes.Next() {
				if attributes.Type() == kind {
					visit(attributes)
				}
			}
			return attributes.Err()
		})
	})
}

func text(kind uint16, value string) netfilter.Attribute {
	return netfilter.Attribute{Type: kind, Data: append([]byte(value), 0)}
}

// CountRules returns the number of rules in each chain that has any.
func (t *Table) CountRules() (map[string]int, error) {
	counts := map[string]int{}
	filter := []netfilter.Attribute{text(unix.NFTA_RULE_TABLE, t.Name)}
	err := t.dumpAttribute(unix.NFT_MSG_GETRULE, filter, unix.NFTA_RULE_CHAIN, func(chain *netlink.AttributeDecoder) { counts[chain.String()]++ })
	return counts, err
}

// EachElement visits the key, value or verdict, and comment of each element of a set,
// until visit fails. While the kernel resizes the set, it may miss or repeat some.
func (t *Table) EachElement(set *nftables.Set, visit func(nftables.SetElement) error) error {
	filter := []netfilter.Attribute{text(unix.NFTA_SET_ELEM_LIST_TABLE, t.Name), text(unix.NFTA_SET_ELEM_LIST_SET, set.Name)}
	return t.dumpAttribute(unix.NFT_MSG_GETSETELEM, filter, unix.NFTA_SET_ELEM_LIST_ELEMENTS, func(list *netlink.AttributeDecoder) {
		each(list, func(item *netlink.AttributeDecoder) {
			item.Nested(func(fields *netlink.AttributeDecoder) error {
				element := decodeElement(fields)
				return errors.Join(fields.Err(), visit(element))
			})
		})
	})
}

func decodeElement(fields *netlink.AttributeDecoder) (element nftables.SetElement) {
	for fields.Next() {
		switch fields.Type() {
		case unix.NFTA_SET_ELEM_KEY:
			each(fields, func(data *netlink.AttributeDecoder) { element.Key = data.Bytes() })
		case unix.NFTA_SET_ELEM_DATA:
			each(fields, func(data *netlink.AttributeDecoder) {
				if data.Type() == unix.NFTA_DATA_VERDICT {
					element.VerdictData = decodeVerdict(data)
				} else {
					element.Val = data.Bytes()
				}
			})
		case unix.NFTA_SET_ELEM_USERDATA:
			element.Comment, _ = userdata.GetString(fields.Bytes(), userdata.NFTNL_UDATA_SET_ELEM_COMMENT)
		}
	}
	return element
}

func decodeVerdict(data *netlink.AttributeDecoder) *expr.Verdict {
	var verdict expr.Verdict
	each(data, func(field *netlink.AttributeDecoder) {
		switch field.Type() {
		case unix.NFTA_VERDICT_CODE:
			verdict.Kind = expr.VerdictKind(int32(binary.BigEndian.Uint32(field.Bytes())))
		case unix.NFTA_VERDICT_CHAIN:
			verdict.Chain = field.String()
		}
	})
	return &verdict
}

// each visits the attributes inside the present one.
func each(outer *netlink.AttributeDecoder, visit func(*netlink.AttributeDecoder)) {
	outer.Nested(func(inner *netlink.AttributeDecoder) error {
		for inner.Next() {
			visit(inner)
		}
		return nil
	})
}
