// Package web serves the status page, and the same as JSON. It asks for no token and changes nothing.
package web

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/status"
)

const (
	// Clients that are refused have connections of their own, so that they cannot shut out the rest.
	maxConnections, maxRefusedConnections = 32, 8
	// Pages are built two at a time, and only so many a second, to leave the processor to queries.
	maxBuilding, pagesPerSecond, pageBurst = 2, 10, 50
	// maxWait is how long a request waits for its turn.
	maxWait = 3 * time.Second

	policy = "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

// Options configures a Server.
type Options struct {
	Source *status.Source
	// Allows takes an address that is neither mapped nor zoned.
	Allows func(netip.Addr) bool
	// Memory holds the replies that wait for their clients.
	Memory *memory.Account
	Log    registry.Logger
}

// Server is the page's http.Handler.
type Server struct {
	Options
	routes   *http.ServeMux
	building chan struct{}
	pages    *rate.Limiter

	connections, refusedConnections atomic.Int32
}

// New returns a Server that listens nowhere.
func New(options Options) *Server {
	s := &Server{Options: options, routes: http.NewServeMux(), building: make(chan struct{}, maxBuilding), pages: rate.NewLimiter(pagesPerSecond, pageBurst)}
	s.addRoutes()
	return s
}

// Serve returns when ctx has ended, and closes the listeners.
func (s *Server) Serve(ctx context.Context, listeners ...net.Listener) {
	server := &http.Server{Handler: s, ConnState: s.countConnection, ReadTimeout: 5 * time.Second, WriteTimeout: 15 * time.Second, MaxHeaderBytes: 16 << 10}
	server.SetKeepAlivesEnabled(false)
	var serving sync.WaitGroup
	for _, listener := range listeners {
		serving.Go(func() {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				s.Log.Errorf("Cannot serve the status page at %s any longer: %v", listener.Addr(), err)
			}
		})
	}
	<-ctx.Done()
	_ = server.Close()
	serving.Wait()
}

func (s *Server) countConnection(conn net.Conn, state http.ConnState) {
	open, most := &s.connections, int32(maxConnections)
	if !s.Allows(clientOf(conn.RemoteAddr().String())) {
		open, most = &s.refusedConnections, maxRefusedConnections
	}
	if state == http.StateClosed {
		open.Add(-1)
	} else if state == http.StateNew && open.Add(1) > most {
		_ = conn.Close()
	}
}

func clientOf(remote string) netip.Addr {
	client, _ := netip.ParseAddrPort(remote)
	return client.Addr().Unmap().WithZone("")
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range map[string]string{
		"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer",
		"Cross-Origin-Resource-Policy": "same-origin", "Cache-Control": "no-store",
	} {
		w.Header().Set(name, value)
	}
	// Refusals are plain text, since a page would tell the node's name and version.
	switch client := clientOf(r.RemoteAddr); {
	case !s.Allows(client):
		http.Error(w, fmt.Sprintf("The address %s may not see this page: expected one that the options explain and allow both list.", client), http.StatusForbidden)
	case !s.isOurHost(r.Host):
		http.Error(w, "This page has no such host name: expected an IP address, localhost, or a name in "+strings.Join(s.Source.Options.Zones.Names(), " "), http.StatusForbidden)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "This page changes nothing: expected GET.", http.StatusMethodNotAllowed)
	default:
		s.routes.ServeHTTP(w, r)
	}
}

// isOurHost keeps another site from reading the page through a browser, by pointing its own name at us.
func (s *Server) isOurHost(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if _, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil || host == "localhost" {
		return true
	}
	zone := s.Source.Options.Zones.Match(host + ".")
	return zone != nil && zone.Name != "."
}

var errOverloaded = fmt.Errorf("too many requests: expected at most %d a second", pagesPerSecond)

// inTurn runs build when the limits allow it.
func (s *Server) inTurn(ctx context.Context, build func()) error {
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	if s.pages.Wait(ctx) != nil {
		return errOverloaded
	}
	select {
	case s.building <- struct{}{}:
	case <-ctx.Done():
		return errOverloaded
	}
	defer func() { <-s.building }()
	build()
	return nil
}
