package nft

import (
	"errors"
	"net/netip"

	"github.com/mdlayher/netlink"
	"github.com/ti-mo/conntrack"
	"github.com/ti-mo/netfilter"
	"golang.org/x/sys/unix"
)

const (
	statusDNAT = uint32(conntrack.StatusDstNAT)
	// IPCTNL_MSG_CT_GET and CTA_STATUS.
	getFlows, statusAttribute = 1, 3
)

// ForgetFlows deletes the flows that stale picks, so that their next packet meets the
// rules again. It looks at those with a translated destination, or at all. Its memory
// does not grow with their number, but its time does. It is safe for concurrent use.
func ForgetFlows(untranslatedToo bool, stale func(Flow) bool) error {
	reader, err := dialReader()
	if err != nil {
		return err
	}
	defer func() { _ = reader.Close() }()
	deleter, err := conntrack.Dial(nil)
	if err != nil {
		return err
	}
	defer func() { _ = deleter.Close() }()

	var filter []netfilter.Attribute
	if !untranslatedToo {
		filter = []netfilter.Attribute{{Type: statusAttribute, Data: netfilter.Uint32Bytes(statusDNAT)}}
	}
	header := netfilter.Header{SubsystemID: netfilter.NFSubsysCTNetlink, MessageType: getFlows}
	return dump(reader, header, filter, func(reply netlink.Message) error {
		var event conntrack.Event
		if err := event.Unmarshal(reply); err != nil || !stale(flowOf(event.Flow)) {
			return err
		}
		if err := deleter.Delete(*event.Flow); !errors.Is(err, unix.ENOENT) {
			return err
		}
		return nil
	})
}

func flowOf(entry *conntrack.Flow) Flow {
	request, reply := &entry.TupleOrig, &entry.TupleReply
	return Flow{
		Protocol: request.Proto.Protocol,
		Client:   netip.AddrPortFrom(request.IP.SourceAddress, request.Proto.SourcePort),
		Asked:    netip.AddrPortFrom(request.IP.DestinationAddress, request.Proto.DestinationPort),
		Reached:  netip.AddrPortFrom(reply.IP.SourceAddress, reply.Proto.SourcePort),
		Zone:     request.Zone,
		Answered: entry.Status.SeenReply(),
	}
}
