package virtual

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/corednsnomad/coredns-nomad/internal/bridges"
	"github.com/corednsnomad/coredns-nomad/internal/nft"
)

const (
	// probePriority marks a probe. It is no traffic class, and only a privileged socket can set it.
	probePriority = 0x7c0d_0053
	// probesAtOnce bounds the sockets that are open, two for each.
	probesAtOnce = 64
)

func (t *table) isBroadcast(at address) bool { return t.links.Load().IsBroadcast(at.ip()) }

func (*table) watchLinks(ctx context.Context, changed func()) {
	// Without events, the links are still read every few seconds.
	bridges.Watch(ctx, func(error) {}, func() error {
		changed()
		return nil
	})
}

// readLinks returns how the set of uplinks must change.
func (t *table) readLinks() (*transaction, error) {
	links, err := bridges.Read()
	if err != nil {
		return nil, err
	}
	t.links.Store(&links)
	tx, before := newTransaction(t.sets), t.uplinkNames
	t.uplinkNames = links.Uplinks()
	for _, name := range before {
		if !slices.Contains(t.uplinkNames, name) {
			tx.delete(t.uplinks, uplinkElement(name))
		}
	}
	for _, name := range t.uplinkNames {
		if !slices.Contains(before, name) {
			tx.add(t.uplinks, uplinkElement(name))
		}
	}
	return tx, nil
}

func (t *table) locate(registered []target) (map[target]target, error) {
	uplinks, err := t.readLinks()
	if err == nil && uplinks.size > 0 {
		err = t.commit(uplinks)
	}
	if err != nil {
		return nil, err
	}
	links, found := *t.links.Load(), make(map[target]target, len(registered))
	var own []target
	for _, instance := range registered {
		if links.Have(instance.address.ip()) {
			own = append(own, instance)
		} else {
			found[instance] = instance
		}
	}
	for some := range slices.Chunk(own, probesAtOnce) {
		err = cmp.Or(t.probe(some, found), err)
	}
	var containers []netip.Addr
	for instance, inside := range found {
		if needsDockerProxy(links, inside.address.ip()) {
			found[instance] = instance
		}
		containers = append(containers, found[instance].address.ip())
	}
	return found, cmp.Or(t.hairpins.Allow(links, containers), err)
}

// probeKey tells the probes of one batch apart.
type probeKey struct {
	protocol uint8
	from     uint16
}

// probe sends a packet to each port. The table notes where the other tables have sent it, and
// drops it. So it makes no difference which runtime has mapped a port, or how it names things.
// A port whose probe is lost stays out of found.
func (t *table) probe(registered []target, found map[target]target) error {
	err := t.Use(func(conn *nftables.Conn) error {
		conn.FlushSet(t.probes)
		return nil
	})
	if err != nil {
		return err
	}
	sent := map[probeKey]target{}
	for _, to := range registered {
		for protocol, kind := range map[uint8]int{tcp: unix.SOCK_STREAM, udp: unix.SOCK_DGRAM} {
			socket, err := unix.Socket(unix.AF_INET, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
			if err != nil {
				return fmt.Errorf("opening a socket: %w", err)
			}
			defer func() { _ = unix.Close(socket) }() // Not before the end, or another would get its port.
			from, err := sendProbe(socket, protocol, to)
			if err != nil {
				return fmt.Errorf("probing %s: %w", to.endpoint(), err)
			}
			sent[probeKey{protocol, from}] = to
		}
	}
	err = t.EachElement(t.probes, func(element nftables.SetElement) error {
		key := probeKey{element.Key[0], binary.BigEndian.Uint16(element.Key[partSize:])}
		to, ours := sent[key]
		inside := targetOf(nft.DecodeEndpoint(element.Key[2*partSize:]))
		if earlier, seen := found[to]; ours && (!seen || inside != to && (key.protocol == tcp || earlier == to)) {
			found[to] = inside
		}
		return nil
	})
	if missed := slices.IndexFunc(registered, func(to target) bool { return found[to] == target{} }); err == nil && missed >= 0 {
		return fmt.Errorf("a probe of %s did not pass the table", registered[missed].endpoint())
	}
	return err
}

// sendProbe returns the port that it has sent from.
func sendProbe(socket int, protocol uint8, to target) (from uint16, err error) {
	if err := errors.Join(unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PRIORITY, probePriority), unix.Bind(socket, &unix.SockaddrInet4{})); err != nil {
		return 0, err
	}
	// These fail, since the packet is dropped.
	_ = unix.Connect(socket, &unix.SockaddrInet4{Addr: to.address.ip().As4(), Port: int(to.port)})
	if protocol == udp {
		_, _ = unix.Write(socket, []byte{0})
	}
	own, err := unix.Getsockname(socket)
	if bound, ok := own.(*unix.SockaddrInet4); ok {
		from = uint16(bound.Port)
	}
	return from, err
}

var dockerBridge = regexp.MustCompile(`^(docker0|br-[0-9a-f]{12})$`)

// needsDockerProxy reports whether a container is on one of several Docker networks. Docker
// forwards nothing among those, but its userland-proxy on the node's port connects them.
func needsDockerProxy(links bridges.Links, container netip.Addr) bool {
	own, _ := links.BridgeTo(container)
	if !dockerBridge.MatchString(own.Name) ||
		!slices.ContainsFunc(links, func(other bridges.Link) bool { return other.Name != own.Name && dockerBridge.MatchString(other.Name) }) {
		return false
	}
	// Docker sets this when it runs no proxy.
	setting, _ := os.ReadFile("/proc/sys/net/ipv4/conf/" + own.Name + "/route_localnet")
	return strings.TrimSpace(string(setting)) == "0"
}
