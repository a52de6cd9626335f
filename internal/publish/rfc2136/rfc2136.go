// Package rfc2136 is the provider for a primary that takes dynamic updates (RFC 2136)
// and gives zone transfers, both signed with TSIG (RFC 8945).
package rfc2136

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/publish"
)

const (
	// messageTimeout bounds the connection and each message, and requestTimeout a whole transfer.
	messageTimeout = 10 * time.Second
	requestTimeout = 2 * time.Minute
	// fudge is how many seconds the primary's clock may differ from ours.
	fudge = 300
)

// Limits keep an update within one DNS message.
var Limits = publish.Limits{Transfers: true, MaxValues: 200, MaxClaimBytes: dns.MaxMsgSize, BatchValues: 1000, BatchBytes: 20_000}

// ParsePrimary returns host:port.
func ParsePrimary(text string) (string, error) {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = text, "53"
	}
	_, ipErr := netip.ParseAddr(host)
	number, portErr := strconv.ParseUint(port, 10, 16)
	if portErr != nil || number == 0 || ipErr != nil && !names.IsDomain(strings.TrimSuffix(host, ".")) {
		return "", fmt.Errorf("got %q, expected a host with an optional port, such as 192.0.2.1:53", text)
	}
	return net.JoinHostPort(host, port), nil
}

// Client implements publish.Provider.
type Client struct {
	zone, primary, keyFile string
	// soa is that of the latest transfer, or nil.
	soa *dns.SOA
}

// New returns a client for a zone in canonical form. The primary is host:port.
func New(zone, primary, keyFile string) *Client {
	return &Client{zone: zone, primary: primary, keyFile: keyFile}
}

// Limits implements publish.Provider.
func (*Client) Limits() publish.Limits { return Limits }

// exchange sends a signed request over TCP, and passes on each message of the reply until
// receive has had the last. Only a nil error says that all of them were authentic.
func (c *Client) exchange(ctx context.Context, request *dns.Msg, receive func(*dns.Msg) (last bool, err error)) error {
	k, err := readKey(c.keyFile)
	if err != nil {
		return err
	}
	request.SetTsig(k.name, k.algorithm, fudge, time.Now().Unix())
	wire, mac, err := dns.TsigGenerate(request, k.secret, "", false)
	if err != nil {
		return err
	}
	if len(wire) > dns.MaxMsgSize {
		return fmt.Errorf("%w, as any would: the update is larger than a DNS message", publish.ErrRefused)
	}

	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	socket, err := (&net.Dialer{Timeout: messageTimeout}).DialContext(ctx, "tcp", c.primary)
	if err != nil {
		return err
	}
	conn := &dns.Conn{Conn: socket}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(messageTimeout)) // If it fails, so does the write.
	if _, err := conn.Write(wire); err != nil {
		return err
	}

	signatures := newVerifier(k, mac)
	for {
		wire, err := conn.ReadMsgHeader(nil)
		if err != nil {
			return fmt.Errorf("no reply from the primary: %w", err)
		}
		reply := new(dns.Msg)
		if err := reply.Unpack(wire); err != nil {
			return fmt.Errorf("bad reply from the primary: %w", err)
		}
		if err := signatures.check(reply, wire); err != nil {
			return err
		}
		last, err := receive(reply)
		if last && reply.IsTsig() == nil {
			return errors.New("the last message of the primary's transfer has no signature")
		}
		if last || err != nil {
			return err
		}
		_ = conn.SetDeadline(time.Now().Add(messageTimeout))
	}
}
