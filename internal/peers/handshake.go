package peers

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"

	"github.com/corednsnomad/coredns-nomad/internal/peers/secret"
)

const (
	// maxHandshakeBytes is four times what a peer sends. TLS itself would hold 256 KiB for a stranger.
	maxHandshakeBytes = 8 << 10
	// handshakeGrace is how long a handshake is safe from callers whose source has about as many.
	// A busy hub needs that long for a crowd, and would otherwise drop each just before it is through.
	handshakeGrace = 2 * time.Second
)

// handshaker makes gRPC authenticate each caller by our secrets.
type handshaker struct {
	credentials.TransportCredentials
	group *Group
	ctx   context.Context

	mu sync.Mutex
	// open holds the handshakes under way, oldest first, which the others count.
	open                []*handshake
	bySource, byAddress counts[netip.Addr]
}

func (g *Group) handshaker(ctx context.Context) *handshaker {
	return &handshaker{TransportCredentials: insecure.NewCredentials(), group: g, ctx: ctx, bySource: counts[netip.Addr]{}, byAddress: counts[netip.Addr]{}}
}

// handshake is a connection whose caller has proved nothing yet.
type handshake struct {
	net.Conn
	// source is the address of a registered peer. All other addresses count as one, the zero value, since a stranger may have many.
	source  netip.Addr
	address netip.Addr
	began   time.Time
	// reader is limited until the caller is known.
	reader io.Reader
}

func (h *handshake) Read(data []byte) (int, error) { return h.reader.Read(data) }

// caller is how a request learns of its connection.
type caller struct{ *secret.Conn }

func (caller) AuthType() string { return "tls" }

func callerOf(ctx context.Context) *secret.Conn {
	from, _ := peer.FromContext(ctx)
	return from.AuthInfo.(caller).Conn
}

func (h *handshaker) ServerHandshake(plain net.Conn) (net.Conn, credentials.AuthInfo, error) {
	secure, err := h.shake(plain)
	if errors.Is(err, secret.ErrNotTLS) {
		err = faultf(faultJunk, "it does not speak TLS, so it is no peer")
	}
	if err != nil {
		h.group.noteRefusal(plain.RemoteAddr().String(), err)
		return nil, nil, err
	}
	return secure, caller{secure}, nil
}

func (h *handshaker) shake(plain net.Conn) (*secret.Conn, error) {
	next := &handshake{Conn: plain, began: time.Now(), reader: io.LimitReader(plain, maxHandshakeBytes)}
	from, _ := netip.ParseAddrPort(plain.RemoteAddr().String())
	next.address = from.Addr()
	if registered, _ := h.group.directory.rankings(); registered.hasHost(from.Addr().Unmap()) {
		next.source = from.Addr()
	}
	most := h.group.limits().handshakes
	if h.admit(next, most) {
		secure, err := h.group.secrets.Server(h.ctx, next)
		next.reader = plain
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.remove(next) {
			return secure, err
		}
	}
	return nil, faultf(faultTooMuch, "%d other callers have not yet finished their handshake", most)
}

// admit makes room at the cost of the source that has most, and within it of the address that has most.
func (h *handshaker) admit(next *handshake, most int) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.open) >= most {
		oldest := slices.MaxFunc(h.open, func(a, b *handshake) int {
			return cmp.Or(h.bySource[a.source]-h.bySource[b.source], h.byAddress[a.address]-h.byAddress[b.address])
		})
		hasMore := h.bySource[oldest.source] > h.bySource[next.source]+1 || h.byAddress[oldest.address] > h.byAddress[next.address]+1
		if !hasMore && time.Since(oldest.began) < handshakeGrace {
			return false
		}
		h.remove(oldest)
		_ = oldest.Close()
	}
	h.open = append(h.open, next)
	h.bySource.add(next.source, +1)
	h.byAddress.add(next.address, +1)
	return true
}

// remove reports whether the handshake was still open. The caller holds mu.
func (h *handshaker) remove(done *handshake) bool {
	at := slices.Index(h.open, done)
	if at >= 0 {
		h.open = slices.Delete(h.open, at, at+1)
		h.bySource.add(done.source, -1)
		h.byAddress.add(done.address, -1)
	}
	return at >= 0
}
