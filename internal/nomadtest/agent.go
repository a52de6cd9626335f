package nomadtest

import (
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Agent is the HTTP API of one agent. The cluster's lock covers its fields.
type Agent struct {
	// URL leads to the agent through Cluster.Dial.
	URL string

	cluster *Cluster
	server  *http.Server
	pipes   *pipeListener

	down, stopping bool
	lag            *Snapshot
	lagKnowsLeader bool
	intercept      Interceptor
	maxConnections int

	requests    map[string]int
	connections map[*conn]bool
	peak        int
}

// NewAgent starts an agent, which runs until Close.
func (c *Cluster) NewAgent() *Agent {
	a := &Agent{cluster: c, pipes: newPipeListener(), requests: map[string]int{}, connections: map[*conn]bool{}}
	a.server = &http.Server{Handler: a}
	c.update(func() {
		c.agents = append(c.agents, a)
		a.URL = fmt.Sprintf("http://agent%d.invalid:4646", len(c.agents))
	})
	go func() { _ = a.server.Serve(a.pipes) }()
	return a
}

// Close stops the agent for good.
func (a *Agent) Close() {
	a.SetDown(true)
	_ = a.server.Close()
}

// SetStopping makes every query, blocked or new, say "200 []" with index 0, as a
// client agent does after SIGTERM.
func (a *Agent) SetStopping(stopping bool) {
	a.cluster.update(func() { a.stopping = stopping })
}

// Lag answers stale reads from a snapshot, as a server that is cut off or is
// replaying its log does, until CatchUp.
func (a *Agent) Lag(snapshot Snapshot, knowsLeader bool) {
	a.cluster.update(func() { a.lag, a.lagKnowsLeader = &snapshot, knowsLeader })
}

// CatchUp ends Lag.
func (a *Agent) CatchUp() {
	a.cluster.update(func() {
		a.lag = nil
		a.cluster.writes[registry.Key{}]++
	})
}

// Interceptor returns a handler to answer a request in the agent's place, or nil.
type Interceptor func(r *http.Request) http.Handler

// Intercept puts an Interceptor, or nil for none, before the requests to come.
func (a *Agent) Intercept(intercept Interceptor) {
	a.cluster.update(func() { a.intercept = intercept })
}

// Requests counts the requests so far by endpoint: "list", "service", "events",
// "probe", "namespaces", "acl", "nodes" or "other".
func (a *Agent) Requests() map[string]int {
	a.cluster.mu.Lock()
	defer a.cluster.mu.Unlock()
	return maps.Clone(a.requests)
}

// Endpoint returns the name under which Requests counts a request.
func Endpoint(r *http.Request) string {
	switch path := r.URL.Path; {
	case path == "/v1/services":
		return "list"
	case strings.HasPrefix(path, "/v1/service/"):
		return "service"
	case path == "/v1/event/stream":
		return "events"
	case strings.HasPrefix(path, "/v1/job/") && strings.HasSuffix(path, "/services"):
		return "probe"
	case path == "/v1/namespaces":
		return "namespaces"
	case strings.HasPrefix(path, "/v1/acl/"):
		return "acl"
	case path == "/v1/nodes":
		return "nodes"
	}
	return "other"
}

func (a *Agent) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	endpoint, namespace := Endpoint(r), namespaceOf(r)
	a.cluster.mu.Lock()
	a.requests[endpoint]++
	intercept, throttled := a.intercept, a.maxConnections > 0 && len(a.connections) > a.maxConnections
	a.cluster.mu.Unlock()
	if throttled {
		Throttle.ServeHTTP(w, r)
		return
	}
	if intercept != nil {
		if handler := intercept(r); handler != nil {
			handler.ServeHTTP(w, r)
			return
		}
	}
	switch endpoint {
	case "list":
		a.serveQuery(w, r, listQuery(namespace))
	case "service":
		key := registry.Key{Namespace: namespace, Service: strings.TrimPrefix(r.URL.Path, "/v1/service/")}
		if strings.Contains(key.Service, "/") {
			http.Error(w, "Invalid method", http.StatusMethodNotAllowed)
			return
		}
		a.serveQuery(w, r, getQuery(key, r.URL.Query().Get("filter")))
	case "events":
		a.cluster.serveStream(w, r)
	case "probe":
		a.serveQuery(w, r, jobQuery(namespace, strings.TrimSuffix(strings.TrimPrefix(r.URL.Path, "/v1/job/"), "/services")))
	case "namespaces":
		a.serveQuery(w, r, namespacesQuery())
	case "acl":
		a.serveQuery(w, r, aclQuery(strings.TrimPrefix(r.URL.Path, "/v1/acl/")))
	case "nodes":
		a.serveQuery(w, r, nodesQuery())
	default:
		http.NotFound(w, r)
	}
}
