package secret

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"strings"
)

// ErrNotShared is the error of a handshake between two peers that have no secret in common.
var ErrNotShared = errors.New("the two peers share no secret")

// ErrNotTLS is the error of a handshake with something that speaks another protocol.
var ErrNotTLS = errors.New("the other end does not speak TLS")

// Conn is a connection whose other end has proved that it holds one of our secrets.
//
// The caller lists the IDs of its keys as the server name, and both ends then present
// the first of the server's keys that is listed. So any one common secret is enough,
// whatever its place in the two files.
type Conn struct {
	*tls.Conn
	ring   *Ring
	shared key
}

// Trusted reports whether the secret that the other end proved is still one of ours.
func (c *Conn) Trusted() bool {
	_, held := c.ring.find(func(k key) bool { return k.id == c.shared.id })
	return held
}

// Client shakes hands as the caller. It closes plain if that fails.
func (r *Ring) Client(ctx context.Context, plain net.Conn) (*Conn, error) {
	c := &Conn{ring: r}
	config := c.config()
	config.ServerName = r.IDs()
	config.InsecureSkipVerify = true // There is no authority to ask. verify checks the key itself.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return &c.shared.certificate, nil
	}
	c.Conn = tls.Client(plain, config)
	return c.handshake(ctx)
}

// Server shakes hands as the one called. It closes plain if that fails.
func (r *Ring) Server(ctx context.Context, plain net.Conn) (*Conn, error) {
	c := &Conn{ring: r}
	config := c.config()
	config.ClientAuth = tls.RequireAnyClientCert
	config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		offered := strings.Split(hello.ServerName, ".")
		chosen, found := r.find(func(k key) bool { return slices.Contains(offered, k.id) })
		if !found {
			return nil, ErrNotShared
		}
		return &chosen.certificate, nil
	}
	c.Conn = tls.Server(plain, config)
	return c.handshake(ctx)
}

func (c *Conn) config() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true, VerifyConnection: c.verify}
}

// verify accepts a certificate with one of our keys. TLS then has the other end prove that it holds that key.
func (c *Conn) verify(state tls.ConnectionState) error {
	shared, found := c.ring.find(func(k key) bool { return k.public.Equal(state.PeerCertificates[0].PublicKey) })
	if !found {
		return ErrNotShared
	}
	c.shared = shared
	return nil
}

func (c *Conn) handshake(ctx context.Context) (*Conn, error) {
	err := c.HandshakeContext(ctx)
	if err == nil {
		return c, nil
	}
	_ = c.NetConn().Close()
	if errors.As(err, &tls.RecordHeaderError{}) {
		return nil, ErrNotTLS
	}
	failure, isNet := errors.AsType[*net.OpError](err)
	if isNet && failure.Op == "remote error" {
		return nil, ErrNotShared // An alert is all that the other end's refusal tells.
	}
	return nil, err
}
