// Package nomadapi reads Nomad's HTTP API.
//
// It takes some types from Nomad's Go module but sends the requests itself: that
// module's client hides the event stream's heartbeats, reads replies of any size,
// and never rereads a token or a certificate.
package nomadapi

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const (
	// maxConnections is the sum of the watch's 6 and the health poller's 4, with which
	// the query for nodes shares. Nomad allows 100 from one address, idle ones included.
	maxConnections = 10
	dialTimeout    = 3 * time.Second
	// maxMessage bounds a reply's header, and what is read of an error reply. A token
	// that starts within maxDetail also ends within this.
	maxMessage = 2 * maxTokenFile
)

// DialFunc opens a connection, as net.Dialer's DialContext does.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// Options are the parts of a Client that do not come from the operator.
type Options struct {
	// Observe is told of every request. Its fault is empty after a success.
	Observe func(endpoint string, fault Fault)
	// Dial defaults to the network.
	Dial DialFunc
	// Memory is the share for replies under way. With nil they take at most 12 MiB.
	Memory *memory.Account
}

// Client talks to one agent at a time. It is safe for concurrent use.
type Client struct {
	connection Connection
	observe    func(endpoint string, fault Fault)
	token      lastGood[string]
	tls        lastGood[*tls.Config]
	agents     []*agent
	current    atomic.Pointer[agent]

	share     *memory.Account
	largeTurn chan struct{}
	interner  *registry.Interner
	tagSeed   maphash.Seed
	// decoders are reused, since a new one is larger than most replies.
	decoders sync.Pool
}

type agent struct {
	name      string
	base      url.URL
	transport *http.Transport
	next      *agent
}

// New returns a client. It opens no connection yet.
func New(connection Connection, options Options) (*Client, error) {
	if len(connection.Addresses) == 0 {
		return nil, errors.New("no Nomad address")
	}
	c := &Client{
		connection: connection, observe: options.Observe, share: options.Memory,
		largeTurn: make(chan struct{}, 1), interner: registry.NewInterner(), tagSeed: maphash.MakeSeed(),
	}
	if c.observe == nil {
		c.observe = func(string, Fault) {}
	}
	c.decoders.New = func() any { return new(jsontext.Decoder) }
	c.tls.read = connection.TLS.load
	c.token.read = func() (string, error) {
		if connection.TokenFile == "" {
			return connection.Token, nil
		}
		return ReadTokenFile(connection.TokenFile)
	}
	dial := options.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: dialTimeout}).DialContext
	}
	for _, address := range connection.Addresses {
		parsed, err := parseAddress(address)
		if err != nil {
			return nil, err
		}
		c.agents = append(c.agents, c.newAgent(parsed, dial))
	}
	for i, a := range c.agents {
		a.next = c.agents[(i+1)%len(c.agents)]
	}
	c.current.Store(c.agents[0])
	return c, nil
}

func (c *Client) newAgent(address *url.URL, dial DialFunc) *agent {
	a := &agent{name: PublicAddress(address.String()), base: *address, transport: &http.Transport{
		DialContext:            dial,
		DialTLSContext:         c.dialTLS(dial),
		MaxConnsPerHost:        maxConnections,
		MaxIdleConnsPerHost:    maxConnections,
		IdleConnTimeout:        time.Minute,
		MaxResponseHeaderBytes: maxMessage,
		// Compression costs the agent more time than it saves on a local link.
		DisableCompression: true,
	}}
	if address.Scheme == "unix" {
		a.base = url.URL{Scheme: "http", Host: "localhost"}
		a.transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dial(ctx, "unix", address.Path)
		}
	}
	return a
}

// dialTLS reads the certificates for each connection, so renewals need no signal.
func (c *Client) dialTLS(dial DialFunc) DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		config, err := c.tls.get()
		if err != nil {
			return nil, &Error{Fault: BadTLS, Detail: err.Error()}
		}
		if config.ServerName == "" {
			config = config.Clone()
			config.ServerName, _, _ = net.SplitHostPort(address)
		}
		ctx, cancel := context.WithTimeout(ctx, 2*dialTimeout)
		defer cancel()
		plain, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		secure := tls.Client(plain, config)
		if err := secure.HandshakeContext(ctx); err != nil {
			_ = plain.Close()
			return nil, err
		}
		return secure, nil
	}
}

// Agents returns the number of addresses.
func (c *Client) Agents() int { return len(c.agents) }

// Avoid moves on from the agent that caused err, unless that has already happened.
func (c *Client) Avoid(err error) {
	if failure, ok := errors.AsType[*Error](err); ok && failure.agent != nil {
		c.current.CompareAndSwap(failure.agent, failure.agent.next)
		// Its idle connections may be as dead as the one that failed.
		failure.agent.transport.CloseIdleConnections()
	}
}

// Close closes the idle connections. Call it when the last request has returned.
func (c *Client) Close() {
	for _, a := range c.agents {
		a.transport.CloseIdleConnections()
	}
}

// call is one request.
type call struct {
	// endpoint is the name under which the request is observed.
	endpoint string
	path     string
	query    url.Values
	// put is the body of a PUT. Without it the request is a GET.
	put []byte
	// read consumes a reply with status 200, whose Body is a *body.
	read func(reply *http.Response, from *agent) error
}

// try sends the request once. Every error passes here, and has its secrets masked.
func (c *Client) try(ctx context.Context, call call) error {
	a := c.current.Load()
	token, err := c.token.get()
	var failure *Error
	if err != nil {
		failure = &Error{Fault: Denied, Detail: "token_file: " + err.Error()}
	} else {
		failure = c.send(ctx, a, call, token)
	}
	if failure == nil {
		c.observe(call.endpoint, "")
		return nil
	}
	failure.agent, failure.Detail = a, mask(failure.Detail, token, c.basicAuth(a))
	failure.foreignIdentity = c.connection.isForeignIdentity(token)
	c.observe(call.endpoint, failure.Fault)
	return failure
}

func (c *Client) send(ctx context.Context, a *agent, call call, token string) *Error {
	reply, err := a.transport.RoundTrip(c.newRequest(ctx, a, call, token))
	if err != nil {
		return transportError(ctx, err)
	}
	defer func() { _ = reply.Body.Close() }()

	if reply.StatusCode != http.StatusOK {
		message, _ := io.ReadAll(io.LimitReader(reply.Body, maxMessage))
		return statusError(reply.StatusCode, string(message), call.query.Has("filter"))
	}
	if reply.ContentLength > maxReply {
		return replyTooLong()
	}
	budgeted := &body{ReadCloser: reply.Body, ctx: ctx, largeTurn: c.largeTurn, share: c.share, maxKept: maxKept(c.share)}
	defer budgeted.release()
	reply.Body = budgeted
	if err := call.read(reply, a); err != nil {
		return transportError(ctx, err)
	}
	return nil
}

func (c *Client) newRequest(ctx context.Context, a *agent, call call, token string) *http.Request {
	if c.connection.Region != "" {
		call.query.Set("region", c.connection.Region)
	}
	target := a.base
	target.User = nil
	target.Path += call.path
	target.RawQuery = call.query.Encode()

	request := &http.Request{Method: http.MethodGet, URL: &target, Header: http.Header{"User-Agent": {"coredns-nomad"}}}
	if call.put != nil {
		request.Method, request.Body, request.ContentLength = http.MethodPut, io.NopCloser(bytes.NewReader(call.put)), int64(len(call.put))
	}
	if token != "" {
		request.Header.Set("X-Nomad-Token", token)
	}
	if basicAuth := c.basicAuth(a); basicAuth != "" {
		name, password, _ := strings.Cut(basicAuth, ":")
		request.SetBasicAuth(name, password)
	}
	return request.WithContext(ctx)
}

// basicAuth returns "user:password", or "" for none.
func (c *Client) basicAuth(a *agent) string {
	if user := a.base.User; user != nil {
		password, _ := user.Password()
		return user.Username() + ":" + password
	}
	return c.connection.BasicAuth
}

func malformed(format string, args ...any) *Error {
	return &Error{Fault: Malformed, Detail: "malformed reply: " + fmt.Sprintf(format, args...)}
}
