// Package rfc2136 is the provider for a primary that takes dynamic updates (RFC 2136)
// and gives zone transfers, both signed with TSIG (RFC 8945).
package rfc2136

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
)

const (
	// messageTimeout bounds the connection and each message, and requestTimeout a whole transfer.
	messageTimeout = 10 * time.Second
	requestTimeout = 2 * time.Minute
	// fudge is how many seconds the primary's clock may differ from ours.
	fudge = 300
)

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

// exchange sends a signed request over TCP, and passes on each message of the reply,
// once its signature is checked, until receive has had the last.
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

	for first := true; ; first = false {
		reply, err := readReply(conn, k, mac, first)
		if err != nil {
			return err
		}
		last, err := receive(reply)
		if last || err != nil {
			return err
		}
		mac = reply.IsTsig().MAC
		_ = conn.SetDeadline(time.Now().Add(messageTimeout))
	}
}

// readReply insists on a signature, which the library's own client does not.
func readReply(conn *dns.Conn, k key, previousMAC string, first bool) (*dns.Msg, error) {
	wire, err := conn.ReadMsgHeader(nil)
	if err != nil {
		return nil, fmt.Errorf("no reply from the primary: %w", err)
	}
	reply := new(dns.Msg)
	if err := reply.Unpack(wire); err != nil {
		return nil, fmt.Errorf("bad reply from the primary: %w", err)
	}
	signature := reply.IsTsig()
	switch {
	case signature == nil:
		return nil, fmt.Errorf("the primary answered %s without a signature: check that it has the zone and the key %s", dns.RcodeToString[reply.Rcode], k.name)
	case signature.Error == dns.RcodeBadKey:
		return nil, fmt.Errorf("%w: the primary does not know or allow the key %s with the algorithm %s (BADKEY)", publish.ErrKey, k.name, k.algorithm)
	case signature.Error == dns.RcodeBadTime:
		return nil, fmt.Errorf("%w: our clock and the primary's differ by more than %d s (BADTIME)", publish.ErrKey, fudge)
	case signature.Error != dns.RcodeSuccess:
		return nil, fmt.Errorf("%w: the primary has another secret for the key %s (%s)", publish.ErrKey, k.name, dns.RcodeToString[int(signature.Error)])
	case reply.Rcode == dns.RcodeNotAuth:
		// The library cannot verify such a reply, and nothing is taken from it.
		return nil, errors.New("the primary answered NOTAUTH: check that it has the zone, and lets the key transfer and update it")
	}
	if err := dns.TsigVerify(wire, k.secret, previousMAC, !first); err != nil {
		return nil, fmt.Errorf("%w: the signature of the primary's reply is not valid: %w", publish.ErrKey, err)
	}
	return reply, nil
}
