package allocs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/corednsnomad/coredns-nomad/internal/nft"
)

// linux asks the kernel through routing sockets.
type linux struct {
	requests, events *netlink.Conn
	eventsRaw        syscall.RawConn
}

func openKernel() (kernel, error) {
	if !nft.Permitted() {
		return nil, errors.New("short_names needs the capability CAP_NET_ADMIN, to read the addresses of tasks")
	}
	requests, err := netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{Strict: true})
	if err != nil {
		return nil, fmt.Errorf("short_names needs Linux 4.20 or later: %w", err)
	}
	k := &linux{requests: requests}
	k.events, err = netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{Groups: unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR})
	if err == nil {
		k.eventsRaw, err = k.events.SyscallConn()
	}
	if err != nil {
		k.close()
		return nil, fmt.Errorf("short_names: subscribing to changes of the node's links: %w", err)
	}
	return k, nil
}

func (k *linux) close() {
	_ = k.requests.Close()
	if k.events != nil {
		_ = k.events.Close()
	}
}

func (k *linux) changed() bool {
	changed := true
	_ = k.eventsRaw.Control(func(fd uintptr) {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		changed = ready != 0 || err != nil
	})
	return changed
}

func (k *linux) forgetChanges() {
	_ = k.eventsRaw.Control(func(fd uintptr) {
		// ENOBUFS says that events were lost, which does not matter since none is read.
		for err := error(nil); err == nil || errors.Is(err, unix.ENOBUFS); {
			_, _, err = unix.Recvfrom(int(fd), nil, unix.MSG_DONTWAIT)
		}
	})
}

// ask visits the fixed header and the attributes of each reply.
func (k *linux) ask(request netlink.Header, header []byte, attributes map[uint16]int32, visit func(header []byte, attributes *netlink.AttributeDecoder)) error {
	encoder := netlink.NewAttributeEncoder()
	for kind, value := range attributes {
		encoder.Int32(kind, value)
	}
	encoded, err := encoder.Encode()
	if err != nil {
		return err
	}
	request.Flags |= netlink.Request
	replies, err := k.requests.Execute(netlink.Message{Header: request, Data: append(header, encoded...)})
	for _, reply := range replies {
		if len(reply.Data) < len(header) {
			continue
		}
		if decoder, err := netlink.NewAttributeDecoder(reply.Data[len(header):]); err == nil {
			visit(reply.Data, decoder)
		}
	}
	return err
}

// indexOffset is that of the link's index, in the headers of links and of addresses.
const indexOffset = 4

func indexIn(header []byte) int32 { return int32(binary.NativeEndian.Uint32(header[indexOffset:])) }

func (k *linux) links() (links []link, err error) {
	const skipStatistics = 1 << 3 // RTEXT_FILTER_SKIP_STATS
	request, filter := netlink.Header{Type: unix.RTM_GETLINK, Flags: netlink.Dump}, map[uint16]int32{unix.IFLA_EXT_MASK: skipStatistics}
	err = k.ask(request, make([]byte, unix.SizeofIfInfomsg), filter, func(header []byte, attributes *netlink.AttributeDecoder) {
		l := link{index: indexIn(header), netns: unix.NETNSA_NSID_NOT_ASSIGNED}
		for attributes.Next() {
			switch attributes.Type() {
			case unix.IFLA_LINK_NETNSID:
				l.netns = attributes.Int32()
			case unix.IFLA_LINK:
				l.farIndex = attributes.Int32()
			}
		}
		if l.netns != unix.NETNSA_NSID_NOT_ASSIGNED && l.farIndex != 0 {
			links = append(links, l)
		}
	})
	return links, err
}

func (k *linux) ownAddresses() ([]netip.Addr, error) { return k.listAddresses(0, nil) }

func (k *linux) addresses(l link) []netip.Addr {
	addresses, _ := k.listAddresses(l.farIndex, map[uint16]int32{unix.IFA_TARGET_NETNSID: l.netns})
	return addresses
}

// listAddresses takes the index 0 for all links. It leaves out IPv6's link-local ones, which any two links may share.
func (k *linux) listAddresses(index int32, where map[uint16]int32) (addresses []netip.Addr, err error) {
	header := make([]byte, unix.SizeofIfAddrmsg)
	binary.NativeEndian.PutUint32(header[indexOffset:], uint32(index))
	err = k.ask(netlink.Header{Type: unix.RTM_GETADDR, Flags: netlink.Dump}, header, where, func(_ []byte, attributes *netlink.AttributeDecoder) {
		var ip netip.Addr
		for attributes.Next() {
			// With both, IFA_ADDRESS is the other end's.
			if kind := attributes.Type(); kind == unix.IFA_LOCAL || kind == unix.IFA_ADDRESS && !ip.IsValid() {
				ip, _ = netip.AddrFromSlice(attributes.Bytes())
			}
		}
		if ip.Is4() || ip.Is6() && !ip.IsLinkLocalUnicast() {
			addresses = append(addresses, ip)
		}
	})
	return addresses, err
}

// netnsOf returns NETNSA_NSID_NOT_ASSIGNED for a process that has ended, or to which no link leads.
func (k *linux) netnsOf(pid int32) int32 {
	netns := int32(unix.NETNSA_NSID_NOT_ASSIGNED)
	const paddedHeader = 4
	_ = k.ask(netlink.Header{Type: unix.RTM_GETNSID}, make([]byte, paddedHeader), map[uint16]int32{unix.NETNSA_PID: pid}, func(_ []byte, attributes *netlink.AttributeDecoder) {
		for attributes.Next() {
			if attributes.Type() == unix.NETNSA_NSID {
				netns = attributes.Int32()
			}
		}
	})
	return netns
}
