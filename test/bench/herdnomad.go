package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// lastService is registered once all is done, to see when the peers are current.
const lastService, lastAddress = "registered-last", "192.0.2.1"

// herd is a fake Nomad with the DNS job on each node. A node's index is the rank of its peer.
type herd struct {
	nomad         *nomadtest.Cluster
	nodes, allocs []string
	// job has the job's own services. The first has a check, and created holds the index of its instances.
	job           []registry.Key
	created       []uint64
	registrations int
	// services has the name of each other allocation's service.
	services map[string]string
	// port is that of all peers. Each has a loopback address of its own.
	port int
}

func (b *bench) newHerd(nodes int, services []registered) *herd {
	h := &herd{nomad: nomadtest.NewCluster(), port: rig.Port(b), services: map[string]string{}}
	for range nodes {
		h.nodes, h.allocs = append(h.nodes, newUUID()), append(h.allocs, newUUID())
	}
	slices.SortFunc(h.nodes, func(a, b string) int {
		first, second := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
		return bytes.Compare(first[:], second[:])
	})
	for rank, node := range h.nodes {
		h.nomad.SetNode(registry.Node{ID: node, Name: fmt.Sprint("worker-", rank), Datacenter: "dc1", Address: h.address(rank).Addr().String()})
	}
	for _, s := range services {
		for i := range s.Registrations {
			s.Registrations[i].Node = h.nodes[h.registrations%nodes]
			h.services[s.Registrations[i].Alloc] = s.Key.Service
			h.registrations++
		}
		h.nomad.Set(s.Key.Namespace, s.Key.Service, s.Registrations...)
	}
	for _, name := range []string{"coredns", peersService.Service, "coredns-metrics"} {
		key, instances := registry.Key{Namespace: peersService.Namespace, Service: name}, make([]registry.Registration, nodes)
		for rank := range instances {
			instances[rank] = h.instance(key, rank)
		}
		h.nomad.Set(key.Namespace, key.Service, instances...)
		h.job, h.registrations = append(h.job, key), h.registrations+nodes
	}
	h.created = slices.Repeat([]uint64{h.checked(0).Created}, nodes)
	return h
}

// checked returns a node's instance of the service that has a check.
func (h *herd) checked(rank int) registry.Registration {
	instances := h.nomad.Services()[h.job[0]]
	return instances[slices.IndexFunc(instances, func(r registry.Registration) bool { return r.Node == h.nodes[rank] })]
}

func (h *herd) address(rank int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 1, byte(rank / 250), byte(1 + rank%250)}), uint16(h.port))
}

func (h *herd) instance(key registry.Key, rank int) registry.Registration {
	return registry.Registration{
		ID: fmt.Sprintf("_nomad-task-%s-coredns-%s-port", h.allocs[rank], key.Service), Job: "coredns", Alloc: h.allocs[rank],
		Node: h.nodes[rank], Address: h.address(rank).Addr().String(), Port: h.port,
	}
}

// requestKind sets apart the requests that a peer makes for each allocation on its node.
type requestKind int

const (
	otherRequest requestKind = iota
	checksRequest
	jobRequest
)

// herdPeer is bin/coredns, with an agent of its own.
type herdPeer struct {
	*rig.CoreDNS
	agent    *nomadtest.Agent
	requests func() map[requestKind]float64
}

// startPeer does not wait for the peer's data.
func (h *herd) startPeer(b *bench, rank int) herdPeer {
	var mu sync.Mutex
	agent, counts := h.nomad.NewAgent(), map[requestKind]float64{}
	b.Cleanup(agent.Close)
	agent.Intercept(func(r *http.Request) http.Handler {
		kind, reply := h.answer(r)
		mu.Lock()
		defer mu.Unlock()
		counts[kind]++
		return reply
	})
	url, err := agent.Listen()
	rig.Must(b, err)
	// With more hubs wanted, the real follower would in time stand in for the simulated ones.
	stanza := nomadStanza(url, "health", "node_names", "local_node "+h.nodes[rank], peersOption(h.address(rank), "hubs 1"))
	started := rig.StartCoreDNS(b, rig.CoreDNSOptions{Env: rig.JobEnvironment(b), Corefile: "nomad:{{.Port}} {\nbind 127.0.0.1\n" + stanza + "\n}\n"})
	return herdPeer{started, agent, func() map[requestKind]float64 {
		mu.Lock()
		defer mu.Unlock()
		return maps.Clone(counts)
	}}
}

// answer adds what the fake Nomad lacks. Every allocation has a check, which passes.
func (h *herd) answer(r *http.Request) (requestKind, http.Handler) {
	switch path := r.URL.Path; {
	case strings.HasSuffix(path, "/checks"):
		result := api.AllocCheckStatus{ID: "check", Service: h.job[0].Service, Task: "coredns", Status: "success"}
		if service, found := h.services[strings.TrimSuffix(strings.TrimPrefix(path, "/v1/client/allocation/"), "/checks")]; found {
			result.Service, result.Task = service, ""
		}
		return checksRequest, asJSON(api.AllocCheckStatuses{result.ID: result})
	case strings.HasPrefix(path, "/v1/allocation/"):
		return jobRequest, nomadtest.Body(`{"TaskGroup": "g", "Job": {"TaskGroups": [{"Name": "g"}]}}`)
	case strings.HasPrefix(path, "/v1/var/"):
		return otherRequest, asJSON(api.Variable{Items: api.VariableItems{"keys": benchSecret}})
	case r.URL.Query().Has("choose"):
		hub := h.address(0)
		return otherRequest, asJSON([]api.ServiceRegistration{{
			Namespace: peersService.Namespace, ServiceName: peersService.Service, NodeID: h.nodes[0], Address: hub.Addr().String(), Port: int(hub.Port()),
		}})
	}
	return otherRequest, nil
}

func asJSON[T any](value T) http.Handler {
	text, _ := json.Marshal(value) // Nomad's own types cannot fail.
	return nomadtest.Body(string(text))
}
