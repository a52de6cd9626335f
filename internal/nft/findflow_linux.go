package nft

import (
	"encoding/binary"
	"net/netip"
	"sync"

	"github.com/mdlayher/netlink"
	"github.com/ti-mo/conntrack"
	"github.com/ti-mo/netfilter"
	"golang.org/x/sys/unix"
)

// FindFlow returns the IPv4 flow by which a client has reached an address, or ENOENT. It is safe for concurrent use.
func FindFlow(protocol uint8, client, reached netip.AddrPort) (Flow, error) {
	// CTA_TUPLE_REPLY, CTA_TUPLE_IP and CTA_TUPLE_PROTO. Their children are numbered from 1.
	const replyTuple, addresses, ports = 2, 1, 2
	tuple := netfilter.Attribute{Type: replyTuple, Nested: true, Children: []netfilter.Attribute{
		{Type: addresses, Nested: true, Children: []netfilter.Attribute{{Type: 1, Data: reached.Addr().AsSlice()}, {Type: 2, Data: client.Addr().AsSlice()}}},
		{Type: ports, Nested: true, Children: []netfilter.Attribute{
			{Type: 1, Data: []byte{protocol}}, {Type: 2, Data: netfilter.Uint16Bytes(reached.Port())}, {Type: 3, Data: netfilter.Uint16Bytes(client.Port())},
		}},
	}}
	header := netfilter.Header{SubsystemID: netfilter.NFSubsysCTNetlink, MessageType: getFlows, Family: netfilter.ProtoIPv4, Flags: netlink.Request}
	request, err := netfilter.MarshalNetlink(header, []netfilter.Attribute{tuple})
	if err != nil {
		return Flow{}, err
	}
	reply, err := exchange(request)
	if err != nil {
		return Flow{}, err
	}
	if reply.Header.Type == netlink.Error {
		return Flow{}, unix.Errno(-int32(binary.NativeEndian.Uint32(reply.Data)))
	}
	var event conntrack.Event
	if err := event.Unmarshal(reply); err != nil {
		return Flow{}, err
	}
	return flowOf(event.Flow), nil
}

var (
	exchanging     sync.Mutex
	exchangeSocket = -1
)

// exchange reads the one reply, which is there once the request is sent. The kernel marks
// a flow as a part of several, so the libraries would wait for the rest for ever.
func exchange(request netlink.Message) (reply netlink.Message, err error) {
	request.Header.Length = uint32(unix.NLMSG_HDRLEN + len(request.Data))
	packed, err := request.MarshalBinary()
	if err != nil {
		return reply, err
	}
	exchanging.Lock()
	defer exchanging.Unlock()
	if exchangeSocket < 0 {
		if exchangeSocket, err = unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_NETFILTER); err != nil {
			return reply, err
		}
	}
	if _, err := unix.Write(exchangeSocket, packed); err != nil {
		return reply, err
	}
	buffer := make([]byte, 2048)
	length, err := unix.Read(exchangeSocket, buffer)
	if err == nil {
		err = reply.UnmarshalBinary(buffer[:length])
	}
	return reply, err
}
