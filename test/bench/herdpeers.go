package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/corednsnomad/coredns-nomad/internal/peers/secret"
	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const (
	pingPeriod = 2 * time.Second
	// These are fields of wire.Downstream, and the last one of wire.Change.
	rosterField, reportField, changeField, batchField, statusField = 1, 3, 4, 6, 5
)

// simulation is the real hub's followers, and one hub that stands for all the others. They speak
// the protocol over TLS, but decode no records.
type simulation struct {
	*herd
	secrets secret.Ring
	// otherHub is the address of that hub, and news is what it has to tell.
	otherHub string
	news     chan *wire.Downstream

	// unsettled counts the nodes whose check has yet to pass.
	unsettled atomic.Int64
	// following counts those that the real hub has taken, and behind those of them that lack lastService.
	following, behind, reports, dropped atomic.Int64
}

func (h *herd) newSimulation(b *bench) *simulation {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(b, err)
	s := &simulation{herd: h, otherHub: listener.Addr().String(), news: make(chan *wire.Downstream)}
	rig.Must(b, s.secrets.Set([]string{benchSecret}))
	server := wire.NewServer(s, grpc.Creds(sharedSecret{insecure.NewCredentials(), &s.secrets}))
	go func() { _ = server.Serve(listener) }()
	b.Cleanup(server.Stop)
	return s
}

type sharedSecret struct {
	credentials.TransportCredentials
	ring *secret.Ring
}

func (s sharedSecret) ServerHandshake(plain net.Conn) (net.Conn, credentials.AuthInfo, error) {
	secure, err := s.ring.Server(context.Background(), plain)
	return secure, credentials.TLSInfo{}, err
}

func (h *herd) peer(rank int) *wire.Peer {
	return &wire.Peer{Address: h.address(rank).String(), Node: h.nodes[rank]}
}

// report has a verdict on the node's checked instance for each reason.
func (h *herd) report(rank int, reasons ...string) *wire.Report {
	node, key := []byte(h.nodes[rank]), h.job[0]
	report := &wire.Report{Cluster: "home", Node: node, By: node, Made: time.Now().UnixNano()}
	for _, reason := range reasons {
		report.Verdicts = append(report.Verdicts, &wire.Verdict{
			Namespace: []byte(key.Namespace), Service: []byte(key.Service), Id: []byte(h.instance(key, rank).ID), Created: h.created[rank], Reason: []byte(reason),
		})
	}
	return report
}

func newHello(peer *wire.Peer) *wire.Hello {
	// As the protocol has it: the home cluster, with all namespaces, no filter, nodes, and health.
	selection := sha256.Sum256(fmt.Appendf(nil, "%q %q", peersService, []string{`"home" "" [] "" true true`}))
	return &wire.Hello{Version: wire.Version, Selection: fmt.Sprintf("%x", selection), Peer: peer, Held: &wire.Held{}, TakesBatches: true}
}

// tell waits until the real hub has linked to the other.
func (s *simulation) tell(ctx context.Context, message *wire.Downstream) {
	select {
	case s.news <- message:
	case <-ctx.Done():
	}
}

// Describe implements wire.PeersServer. The other hub could feed no real follower, so it looks like the worst choice.
func (s *simulation) Describe(context.Context, *wire.Hello) (*wire.Roster, error) {
	return &wire.Roster{Hubs: []*wire.Hub{{Address: s.otherHub, StaleClusters: 1, Full: true}}, Secrets: s.secrets.IDs()}, nil
}

// Follow implements wire.PeersServer.
func (s *simulation) Follow(stream wire.Peers_FollowServer) error {
	first, err := stream.Recv()
	if !first.GetHello().GetHub() {
		return err
	}
	go func() {
		for stream.RecvMsg(&emptypb.Empty{}) == nil {
			s.tell(stream.Context(), &wire.Downstream{Pong: 1})
		}
	}()
	roster, _ := s.Describe(stream.Context(), nil)
	for message := (&wire.Downstream{Roster: roster}); stream.Send(message) == nil; {
		select {
		case message = <-s.news:
		case <-stream.Context().Done():
		}
	}
	return nil
}

// callAsHub makes the other hub known to the real one.
func (s *simulation) callAsHub(ctx context.Context) {
	hello := newHello(&wire.Peer{Address: s.otherHub})
	hello.Hub = true
	for ok := true; ok; ok = wait.Sleep(ctx, pingPeriod/10) {
		s.stream(ctx, hello, func(context.Context, []byte, chan<- *wire.Upstream) {})
	}
}

// followUnlessFull follows the real hub until ctx ends, and calls onLoaded after each snapshot.
// It returns false once the hub is too full for it.
func (s *simulation) followUnlessFull(ctx context.Context, rank int, onLoaded func(context.Context, func(*wire.Report))) bool {
	hello := newHello(s.peer(rank))
	for ; ctx.Err() == nil; wait.Sleep(ctx, wait.Jitter(time.Second/2, 3*time.Second/2)) {
		hubs := s.askForHubs(ctx, hello)
		at := slices.IndexFunc(hubs, func(h *wire.Hub) bool { return h.GetAddress() == s.address(0).String() })
		if at < 0 {
			continue // As when too many shake hands at once.
		}
		if hubs[at].GetFull() {
			return false
		}
		var isTaken, isLoaded, isCurrent bool
		s.stream(ctx, hello, func(ctx context.Context, message []byte, outbox chan<- *wire.Upstream) {
			switch change := field(message, changeField); {
			case field(message, reportField) != nil:
				s.reports.Add(1)
			case !isTaken && field(message, rosterField) != nil:
				isTaken = true
				s.following.Add(1)
				s.behind.Add(1)
			case isLoaded && !isCurrent && bytes.Contains(change, []byte(lastService)):
				isCurrent = true
				s.behind.Add(-1)
			case !isLoaded && field(change, statusField) != nil:
				isLoaded = true
				if isCurrent = s.unsettled.Load() == 0; isCurrent {
					s.behind.Add(-1) // It has come back so late that its snapshot has the last change.
				}
				go onLoaded(ctx, func(report *wire.Report) {
					select {
					case outbox <- &wire.Upstream{Report: report}:
					case <-ctx.Done():
					}
				})
			}
		})
		if isTaken {
			s.following.Add(-1)
			s.dropped.Add(1)
		}
		if isTaken && !isCurrent {
			s.behind.Add(-1)
		}
	}
	return true
}

// field returns the first field of that number in an encoded message, if it is itself a message.
func field(message []byte, wanted protowire.Number) []byte {
	for len(message) > 0 {
		number, _, tagSize := protowire.ConsumeTag(message)
		if number == wanted {
			value, _ := protowire.ConsumeBytes(message[tagSize:])
			return value
		}
		_, _, size := protowire.ConsumeField(message)
		message = message[size:]
	}
	return nil
}

func (s *simulation) connect() (*grpc.ClientConn, error) {
	const window = 1 << 20 // As a real follower has.
	return grpc.NewClient("passthrough:///"+s.address(0).String(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			plain, err := new(net.Dialer).DialContext(ctx, "tcp", address)
			if err != nil {
				return nil, err
			}
			return s.secrets.Client(ctx, plain)
		}))
}

// askForHubs returns nil if the real hub does not answer.
func (s *simulation) askForHubs(ctx context.Context, hello *wire.Hello) []*wire.Hub {
	conn, err := s.connect()
	if err != nil {
		return nil
	}
	defer func() { _ = conn.Close() }()
	roster, _ := wire.NewPeersClient(conn).Describe(ctx, hello)
	return roster.GetHubs()
}

// undecoded receives each message into the memory of the last. Simulated peers share the
// hub's two cores, so what they spend on garbage would count as its delay.
type undecoded struct{ encoding.CodecV2 }

func (undecoded) Unmarshal(data mem.BufferSlice, into any) error {
	message := into.(*[]byte)
	*message = slices.Grow((*message)[:0], data.Len())[:data.Len()]
	data.CopyTo(*message)
	return nil
}

// stream passes on each message from the real hub, still encoded, until the stream ends.
func (s *simulation) stream(ctx context.Context, hello *wire.Hello, receive func(context.Context, []byte, chan<- *wire.Upstream)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conn, err := s.connect()
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	feed, err := wire.NewPeersClient(conn).Follow(ctx, grpc.ForceCodecV2(undecoded{encoding.GetCodecV2(protocodec.Name)}))
	if err != nil {
		return
	}
	outbox := make(chan *wire.Upstream)
	go func() {
		pings := time.Tick(pingPeriod)
		for message := (&wire.Upstream{Hello: hello}); feed.Send(message) == nil; {
			select {
			case message = <-outbox:
			case <-pings:
				message = &wire.Upstream{Ping: 1}
			case <-ctx.Done():
				return
			}
		}
	}()
	for message := []byte(nil); feed.RecvMsg(&message) == nil; {
		rest := message
		if field(rest, batchField) == nil {
			receive(ctx, rest, outbox)
			continue
		}
		for len(rest) > 0 {
			receive(ctx, field(rest, batchField), outbox)
			_, _, size := protowire.ConsumeField(rest)
			rest = rest[size:]
		}
	}
}
