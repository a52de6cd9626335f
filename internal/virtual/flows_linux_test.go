package virtual

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/ti-mo/conntrack"

	"github.com/corednsnomad/coredns-nomad/internal/nft"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

func TestKernelForgetsUDPFlowsToAnInstanceThatLeft(t *testing.T) {
	if !isolated(t) {
		return
	}
	serve(t, "10.0.0.1:2001", "10.0.0.2:2002")
	w := newWorld(t, "")
	w.register(serviceOf("db", "10.0.0.1:2001"))
	r, _ := w.start(newTable(testRange), testRange)
	address := netip.AddrPortFrom(awaitReach(t, r, "db", 53, "10.0.0.1:2001"), 53).String()
	awaitAnswer := func(conn net.Conn, want string) {
		t.Helper()
		rig.Eventually(t, func() error {
			if got, err := ask(conn); got != want {
				return errors.Join(fmt.Errorf("%s answers, want %s", got, want), err)
			}
			return nil
		})
	}
	udp, err := net.Dial("udp", address)
	rig.Must(t, err)
	tcp, err := net.Dial("tcp", address)
	rig.Must(t, err)
	// Twice, since the first sweep is that of the whole table.
	for _, next := range []string{"10.0.0.1:2001", "10.0.0.2:2002", "10.0.0.1:2001", "10.0.0.2:2002"} {
		w.register(serviceOf("db", next))
		awaitAnswer(udp, next)
	}
	awaitAnswer(tcp, "10.0.0.1:2001")
}

// awaitFlow waits until the kernel tracks a flow to a port that is as wanted.
func awaitFlow(t *testing.T, port uint16, wanted func(conntrack.Flow) bool) {
	t.Helper()
	tracker, err := conntrack.Dial(nil)
	rig.Must(t, err)
	defer func() { _ = tracker.Close() }()
	rig.Eventually(t, func() error {
		flows, err := tracker.Dump(nil)
		for _, flow := range flows {
			if flow.TupleOrig.Proto.DestinationPort == port && wanted(flow) {
				return nil
			}
		}
		return errors.Join(fmt.Errorf("the flows are %+v", flows), err)
	})
}

func TestKernelSendsTheNextSYNToALiveInstance(t *testing.T) {
	if !isolated(t) {
		return
	}
	serve(t, "10.0.0.1:2001", "10.0.0.2:2002")
	w := newWorld(t, "")
	w.register(serviceOf("db", "10.0.0.1:2001"))
	r, _ := w.start(newTable(testRange), testRange)
	db := awaitReach(t, r, "db", 1, "10.0.0.1:2001")

	dead := nft.NewTable("dead")
	defer dead.Close()
	rig.Must(t, dead.Use(func(conn *nftables.Conn) error {
		dead.Empty(conn)
		dead.AddChains(conn, nft.Chain{Name: "input", Type: nftables.ChainTypeFilter, Hook: nftables.ChainHookInput, Rules: []nft.Rule{
			nft.Join(nft.DestinationAddress(nft.First), nft.Equals([]byte{10, 0, 0, 1}), nft.DestinationPort(nft.First), nft.Equals([]byte{2001 >> 8, 2001 & 255}), nft.Drop()),
		}})
		return nil
	}))
	who := make(chan string)
	go func() { who <- reach("tcp", db, 80) }()
	awaitFlow(t, 80, func(flow conntrack.Flow) bool { return flow.TupleReply.Proto.SourcePort == 2001 })
	w.register(serviceOf("db", "10.0.0.2:2002"))
	expect(t, "the connection that was waiting", <-who, "10.0.0.2:2002")
}

func TestKernelKeepsAHalfClosedConnection(t *testing.T) {
	if !isolated(t) {
		return
	}
	serve(t, "10.0.0.1:2001")
	silent, err := net.Listen("tcp", "10.0.0.2:2002")
	rig.Must(t, err)
	defer silent.Close()
	w := newWorld(t, "")
	w.register(serviceOf("db", "10.0.0.1:2001 dns.port=1", "10.0.0.2:2002 dns.port=80"))
	r, _ := w.start(newTable(testRange), testRange)
	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.AddrPortFrom(awaitReach(t, r, "db", 1, "10.0.0.1:2001"), 80)))
	rig.Must(t, err)
	defer conn.Close()
	rig.Must(t, conn.CloseWrite())
	const closeWait = 5
	awaitFlow(t, 80, func(flow conntrack.Flow) bool { return flow.ProtoInfo.TCP.State == closeWait && flow.Timeout > 3000 })
}

func TestKernelRulesEndByThemselvesAndOpenConnectionsGoOn(t *testing.T) {
	if !isolated(t) {
		return
	}
	serve(t, "10.0.0.1:2001", "0.0.0.0:7")
	w := newWorld(t, "")
	w.register(serviceOf("db", "10.0.0.1:2001"))
	ours := newTable(testRange)
	r, stop := w.start(ours, testRange)
	db := awaitReach(t, r, "db", 7, "10.0.0.1:2001")
	open, err := net.Dial("tcp", netip.AddrPortFrom(db, 7).String())
	rig.Must(t, err)
	defer open.Close()
	stop()

	ours.leaseFor = 10 * time.Millisecond
	rig.Must(t, ours.Use(ours.queueLease))
	ours.close()
	awaitReach(t, r, "db", 7, "0.0.0.0:7")
	who, err := ask(open)
	expect(t, "the open connection", fmt.Sprint(who, " ", err), "10.0.0.1:2001 <nil>")

	// The next process does not bring the old targets back.
	r, _ = newWorld(t, "").start(newTable(testRange), testRange)
	rig.Eventually(t, func() error {
		if got := reach("tcp", db, 7); got != "refused" || !r.Ready() {
			return fmt.Errorf("without data, the address leads to %s", got)
		}
		return nil
	})
}
