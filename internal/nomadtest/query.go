package nomadtest

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const (
	// leaderWait is how long a server holds a request in the hope of an election.
	leaderWait = 5 * time.Second
	maxWait    = 5 * time.Minute
)

func namespaceOf(r *http.Request) string { return cmp.Or(r.URL.Query().Get("namespace"), "default") }

func secretOf(r *http.Request) string { return r.Header.Get("X-Nomad-Token") }

// reply is the outcome of one run of a query.
type reply struct {
	status int
	// body is a message, or else a value to send as JSON.
	body        any
	index       uint64
	knownLeader bool
}

var (
	denied   = reply{status: http.StatusForbidden, body: "Permission denied"}
	noLeader = reply{status: http.StatusInternalServerError, body: "No cluster leader"}
	// untrue is what a stopping agent says, and a list of namespace=* that is denied.
	untrue = reply{status: http.StatusOK, body: []struct{}{}}
)

func (p reply) send(w http.ResponseWriter) {
	if message, failed := p.body.(string); failed {
		w.WriteHeader(p.status)
		_, _ = w.Write([]byte(message))
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Nomad-Index", strconv.FormatUint(p.index, 10))
	w.Header().Set("X-Nomad-KnownLeader", strconv.FormatBool(p.knownLeader))
	_ = json.MarshalWrite(w, p.body, jsonv1.DefaultOptionsV1()) // As a stream, since it may be huge.
}

// query reads a table. A blocked one runs again only after a write to its scope.
type query struct {
	scope registry.Key
	run   func(table *Snapshot, token Token) reply
}

func (a *Agent) serveQuery(w http.ResponseWriter, r *http.Request, q query) {
	c, stale := a.cluster, r.URL.Query().Has("stale")
	after, _ := strconv.ParseUint(r.URL.Query().Get("index"), 10, 64)
	wait, err := time.ParseDuration(r.URL.Query().Get("wait"))
	if err != nil || wait > maxWait {
		wait = maxWait
	}
	c.mu.Lock()
	token, valid := c.resolve(secretOf(r))
	c.mu.Unlock()

	var last reply
	timeout, election := time.After(wait), time.After(leaderWait)
	for ranAt := -1; ; {
		c.mu.Lock()
		changed, expiry, table, knownLeader := c.changed, timeout, &c.table, !c.leaderless
		if stale && a.lag != nil {
			table, knownLeader = a.lag, a.lagKnowsLeader
		}
		switch {
		case a.stopping:
			last, after = untrue, 0
		case !stale && c.leaderless:
			last, expiry, ranAt = noLeader, election, -1
		case !valid:
			last = denied
		case ranAt != c.writes[q.scope]:
			ranAt, last = c.writes[q.scope], q.run(table, token)
			last.knownLeader = knownLeader && last.index > 0
		}
		c.mu.Unlock()
		if expiry == timeout && (after == 0 || last.index > after || last.status != http.StatusOK) {
			break
		}
		select {
		case <-changed:
			continue
		case <-expiry: // The reply is that of the last run, however old.
		case <-r.Context().Done():
		}
		break
	}
	last.send(w)
}

func listQuery(namespace string) query {
	q := query{run: func(table *Snapshot, token Token) reply {
		if namespace == "*" && !slices.ContainsFunc(table.namespaces, token.readsJobs) {
			return untrue
		}
		if namespace != "*" && !token.readsServices(namespace) {
			return denied
		}
		stubs := map[string][]*api.ServiceRegistrationStub{}
		for key, s := range table.services {
			if key.Namespace == namespace || namespace == "*" && token.readsJobs(key.Namespace) {
				stubs[key.Namespace] = append(stubs[key.Namespace], &api.ServiceRegistrationStub{ServiceName: key.Service, Tags: s.tags})
			}
		}
		rows := []api.ServiceRegistrationListStub{}
		for name, services := range stubs {
			rows = append(rows, api.ServiceRegistrationListStub{Namespace: name, Services: services})
		}
		return reply{status: http.StatusOK, body: rows, index: table.index}
	}}
	if namespace != "*" {
		q.scope.Namespace = namespace
	}
	return q
}

// tagFilter is the one form of filter that the fake knows. It rejects any other.
var tagFilter = regexp.MustCompile(`^"([^"]*)" in Tags$`)

func getQuery(key registry.Key, filter string) query {
	tag := tagFilter.FindStringSubmatch(filter)
	return query{key, func(table *Snapshot, token Token) reply {
		switch {
		case !token.readsServices(key.Namespace):
			return denied
		case filter != "" && tag == nil:
			return reply{status: http.StatusBadRequest, body: "failed to read filter expression: no match found"}
		}
		rows := make([]api.ServiceRegistration, 0, len(table.services[key].registrations))
		for _, r := range table.services[key].registrations {
			if tag == nil || slices.Contains(r.Tags, tag[1]) {
				rows = append(rows, row(key, r))
			}
		}
		return reply{status: http.StatusOK, body: rows, index: table.index}
	}}
}

func jobQuery(namespace, job string) query {
	return query{run: func(table *Snapshot, token Token) reply {
		if !token.readsJobs(namespace) {
			return denied
		}
		var rows []api.ServiceRegistration
		for key, s := range table.services {
			for _, r := range s.registrations {
				if key.Namespace == namespace && r.Job == job {
					rows = append(rows, row(key, r))
				}
			}
		}
		if rows == nil {
			return reply{status: http.StatusNotFound, body: "job not found"}
		}
		return reply{status: http.StatusOK, body: rows, index: table.index}
	}}
}

func namespacesQuery() query {
	return query{run: func(table *Snapshot, token Token) reply {
		rows := []api.Namespace{}
		for age, name := range table.namespaces {
			if token.readsJobs(name) {
				rows = append(rows, api.Namespace{Name: name, CreateIndex: uint64(age) + 1})
			}
		}
		slices.SortFunc(rows, func(a, b api.Namespace) int { return cmp.Compare(a.Name, b.Name) })
		return reply{status: http.StatusOK, body: rows, index: uint64(len(table.namespaces))}
	}}
}

func row(key registry.Key, r registry.Registration) api.ServiceRegistration {
	return api.ServiceRegistration{
		ID: r.ID, ServiceName: key.Service, Namespace: key.Namespace, NodeID: r.Node, Datacenter: r.Datacenter,
		JobID: r.Job, AllocID: r.Alloc, Tags: r.Tags, Address: r.Address, Port: r.Port,
		CreateIndex: r.Created, ModifyIndex: r.Created,
	}
}
