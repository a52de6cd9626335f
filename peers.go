package nomad

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/coredns/coredns/plugin/pkg/reuseport"

	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/peers"
	"github.com/corednsnomad/coredns-nomad/internal/peers/secret"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// groupSettings is all that shapes a stanza's part among its peers. It is in the settings of
// each of the stanza's clusters, so a reload keeps all of them and their group, or none.
type groupSettings struct {
	config.Peers
	clusters []config.Cluster
}

func newGroupSettings(stanza *config.Config) *groupSettings {
	if !stanza.Peers.IsSet() {
		return nil
	}
	clusters := slices.Clone(stanza.Clusters)
	for i := range clusters {
		clusters[i].MaxStale = 0
	}
	return &groupSettings{Peers: stanza.Peers, clusters: clusters}
}

// checkPeersListen refuses two stanzas that would each take some of the calls to one address.
func checkPeersListen(a, b *config.Config) error {
	home := func(c *config.Config) clusterSettings { return newClusterSettings(c, c.Clusters[config.HomeIndex]) }
	if a.Peers.Listen.IsValid() && a.Peers.Listen == b.Peers.Listen && !reflect.DeepEqual(home(a), home(b)) {
		return fmt.Errorf("another block listens for peers at %s: expected the same zones, clusters and peers in both, "+
			"or an address for each", a.Peers.Listen)
	}
	return nil
}

// joinPeers starts the group that feeds the stanza's clusters, unless they came with one.
// The home cluster holds it, and stops it.
func (s *stanza) joinPeers() error {
	home := s.clusters[config.HomeIndex]
	if s.Peers.IsSet() && home.group == nil {
		options, err := s.groupOptions(home.client)
		if err != nil {
			return err
		}
		home.group = peers.New(options)
		home.start(home.group.Run)
	}
	s.group = home.group
	return nil
}

func (s *stanza) groupOptions(client *nomadapi.Client) (peers.Options, error) {
	options := peers.Options{
		Service:  s.Peers.Service,
		Hubs:     s.Peers.Hubs,
		Node:     s.LocalNode.ID,
		Secrets:  secret.Options{File: s.Peers.KeyFile, Log: log},
		Choose:   client.Choose,
		Dial:     peers.DialFrom(s.Peers.Listen.Addr()),
		Interner: registry.NewInterner(),
		Log:      log,
	}
	if s.Peers.KeyVariable != "" {
		options.Secrets.Variable = nomadapi.Item{Client: client, Namespace: s.Peers.Service.Namespace, Path: s.Peers.KeyVariable, Name: "keys"}
	}
	for _, c := range s.clusters {
		options.Clusters = append(options.Clusters, c.forPeers())
	}
	if !s.Peers.Listen.IsValid() {
		return options, nil
	}
	// In a reload that changes the settings, the old group still listens there.
	listener, err := reuseport.Listen("tcp", s.Peers.Listen.String())
	if err != nil {
		return options, fmt.Errorf("peers: %w", err)
	}
	options.Listener = listener
	return options, nil
}

func (c *cluster) forPeers() peers.Cluster {
	shared := peers.Cluster{
		Name:        c.settings.Name,
		Region:      c.settings.Connection.Region,
		Selection:   c.settings.Selection,
		Seed:        c.store.Snapshot().Dump(),
		OnUpdate:    c.publish,
		Watch:       c.watch,
		LeaderIndex: c.client.LeaderIndex,
	}
	if c.health != nil {
		shared.Checker = c.health
	}
	return shared
}

// peersStatus returns the lines that the peers option adds to a _status answer.
func (h *handler) peersStatus() []string {
	if h.group == nil {
		return nil
	}
	return []string{h.group.Status().String()}
}
