package virtual

import (
	"errors"
	"net/netip"

	"github.com/ti-mo/conntrack"
	"github.com/ti-mo/netfilter"
	"golang.org/x/sys/unix"
)

// forgetFlows looks at UDP alone. A TCP connection ends by itself when its instance
// does, and may go on until then.
func (t *table) forgetFlows(untranslatedToo bool, stale func(flow) bool) error {
	conn, err := conntrack.Dial(nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	filter := conntrack.NewFilter().Family(netfilter.ProtoIPv4)
	if !untranslatedToo {
		filter = filter.Status(conntrack.StatusDstNAT)
	}
	tracked, err := conn.DumpFilter(filter, nil)
	if err != nil {
		return err
	}
	for _, entry := range tracked {
		request, reply := entry.TupleOrig, entry.TupleReply
		if request.Proto.Protocol != unix.IPPROTO_UDP || !t.prefix.Contains(request.IP.DestinationAddress) {
			continue
		}
		asked := netip.AddrPortFrom(request.IP.DestinationAddress, request.Proto.DestinationPort)
		reached := netip.AddrPortFrom(reply.IP.SourceAddress, reply.Proto.SourcePort)
		if !stale(flow{asked, reached}) {
			continue
		}
		if err := conn.Delete(entry); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return nil
}
