package nomad

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/bridges"
	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/metrics"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/peers"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/state"
	"github.com/corednsnomad/coredns-nomad/internal/watch"
)

// clusterSettings is all that shapes a cluster's record set. Stanzas that agree on it share one.
type clusterSettings struct {
	config.Cluster
	localNode config.LocalNode
	resolvers []string
	// ownZones tells which hostnames are ours.
	ownZones []string
	// group is nil without the peers option.
	group *groupSettings
}

func newClusterSettings(stanza *config.Config, cluster config.Cluster) clusterSettings {
	cluster.MaxStale = 0 // Each stanza applies its own when it reads.
	return clusterSettings{
		Cluster: cluster, localNode: stanza.LocalNode, resolvers: stanza.Resolvers, ownZones: stanza.Zones.Names(),
		group: newGroupSettings(stanza),
	}
}

// stored returns how the state file knows the cluster.
func (s *clusterSettings) stored() state.Cluster {
	return state.Cluster{Name: s.Name, Origin: state.NewOrigin(s.Connection, s.Selection)}
}

// cluster is one Nomad region's record set, and the source, health poller and
// hostname resolver that keep it current.
type cluster struct {
	settings  clusterSettings
	client    *nomadapi.Client
	store     *catalog.Store
	hostnames *hostnames.Resolver
	// health is nil without the health option.
	health *monitor
	// group is set in the home cluster of a stanza with the peers option.
	group *peers.Group

	// settled is closed once start-up has no reason to wait any longer.
	settled chan struct{}
	settle  func()
	// warm is set once a registration that is new to us is new to Nomad too.
	warm bool

	// start runs a loop until stop.
	start func(loop func(context.Context))
	stop  func()
}

// seed is what a cluster starts with: a predecessor's data, a dump, or nothing.
type seed struct {
	predecessor *cluster
	dump        registry.Dump
}

func startCluster(settings clusterSettings, from seed) (*cluster, error) {
	client, err := nomadapi.New(settings.Connection, nomadapi.Options{Observe: metrics.RequestObserver(settings.Name)})
	if err != nil {
		return nil, err
	}
	c, err := newCluster(settings, client)
	if err != nil {
		return nil, err
	}
	dump := c.restore(from)

	ctx, cancel := context.WithCancel(context.Background())
	var loops sync.WaitGroup
	c.start = func(loop func(context.Context)) { loops.Go(func() { loop(ctx) }) }
	c.stop = func() {
		cancel()
		loops.Wait()
		client.Close()
	}
	// With peers, their group is the source, and runs the watch when it must.
	if settings.group == nil {
		source := c.watch(dump)
		c.start(func(ctx context.Context) { source.Run(ctx, c.publish) })
	}
	c.start(c.hostnames.Run)
	if settings.localNode.ID != "" {
		c.start(c.followBridges)
	}
	if c.health != nil {
		c.start(c.health.run)
	}
	return c, nil
}

// watch returns the source that follows Nomad, going on from what is published.
func (c *cluster) watch(published registry.Dump) registry.Source {
	return watch.New(watch.Options{
		Selection:   c.settings.Selection,
		Client:      c.client,
		Seed:        published,
		ObserveSync: metrics.SyncObserver(c.settings.Name),
		Log:         clusterLog(c.settings.Name),
	})
}

func newCluster(settings clusterSettings, client *nomadapi.Client) (*cluster, error) {
	c := &cluster{settings: settings, client: client, settled: make(chan struct{})}
	c.settle = sync.OnceFunc(func() { close(c.settled) })
	refresh, log := func(keys []registry.Key) { c.store.Refresh(keys) }, clusterLog(settings.Name)

	c.hostnames = hostnames.New(hostnames.Options{Servers: settings.resolvers, Changed: refresh, Log: log})
	inputs := catalog.Inputs{Hostnames: c.hostnames, Log: log}
	for _, zone := range settings.ownZones {
		inputs.Zones = append(inputs.Zones, names.NewZone(zone, ""))
	}
	var err error
	c.health, err = newMonitor(settings, client, refresh)
	if err != nil {
		return nil, err
	}
	if c.health != nil {
		inputs.Health = c.health
	}
	c.store = catalog.NewStore(inputs)
	return c, nil
}

func (c *cluster) setBridges(subnets []netip.Prefix) {
	c.store.SetBridges(catalog.Bridges{Node: c.settings.localNode.ID, Subnets: subnets})
}

func (c *cluster) followBridges(ctx context.Context) {
	bridges.Follow(ctx, c.setBridges, func(err error) {
		clusterLog(c.settings.Name).Warningf("Cannot follow this node's container bridges, so other nodes' bridge addresses may be served: %v", err)
	})
}

// savedDataDelay is how long a silent Nomad may keep the state file's data from clients.
const savedDataDelay = time.Second

// restore publishes the seed, and returns it for the source to go on from.
func (c *cluster) restore(from seed) registry.Dump {
	dump := from.dump
	if old := from.predecessor; old != nil {
		snapshot := old.store.Snapshot()
		dump = snapshot.Dump()
		c.store.InheritDeparted(snapshot)
		c.hostnames.Inherit(old.hostnames)
		if c.health != nil && old.health != nil {
			c.health.Inherit(old.health.Monitor)
		}
	}
	if c.settings.localNode.ID != "" {
		subnets, _ := bridges.Subnets() // followBridges reports an error.
		c.setBridges(subnets)
	}
	// Start-up waits for our own sync, lest a name that the predecessor learns meanwhile vanish.
	wasSynced := dump.Status.Synced
	dump.Status.Synced = false
	c.publish(registry.Update(dump))
	c.warm = wasSynced
	if from.dump.Status.Loaded {
		time.AfterFunc(savedDataDelay, c.settle)
	}
	return dump
}

func (c *cluster) publish(update registry.Update) {
	status := update.Status
	c.store.Update(update, !c.warm)
	c.warm = c.warm || status.Synced
	// With old data and a Nomad that fails, waiting would only keep the data from clients.
	if status.Synced || status.Loaded && status.Problem != "" {
		c.settle()
	}
}
