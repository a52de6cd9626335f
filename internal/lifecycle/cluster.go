package lifecycle

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/bridges"
	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/health"
	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/metrics"
	"github.com/corednsnomad/coredns-nomad/internal/missing"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/peers"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/status"
	"github.com/corednsnomad/coredns-nomad/internal/watch"
)

// cluster is one Nomad region's record set, and the source, health monitor and
// hostname resolver that keep it current.
type cluster struct {
	shared
	spec      clusterSpec
	log       ClusterLog
	memory    clusterMemory
	client    *nomadapi.Client
	store     *catalog.Store
	hostnames *hostnames.Resolver
	history   *status.History
	missing   *missing.Tracker
	// health is nil without the health option.
	health *health.Monitor
	// group is set in the home cluster of a stanza with the peers option.
	group *peers.Group

	// settled is closed once start-up has no reason to wait any longer.
	settled chan struct{}
	settle  func()
	// warm is set once a registration that is new to us is new to Nomad too.
	warm bool
}

// seed is what a cluster starts with: a predecessor's data, a dump, or nothing.
type seed struct {
	predecessor *cluster
	dump        registry.Dump
}

func newCluster(spec clusterSpec, from seed, accounts clusterMemory) (*cluster, error) {
	client, err := nomadapi.New(spec.Connection, nomadapi.Options{Observe: metrics.RequestObserver(spec.Name), Memory: accounts[memory.Replies]})
	if err != nil {
		return nil, err
	}
	c := &cluster{spec: spec, log: ClusterLog(spec.Name), memory: accounts, client: client, settled: make(chan struct{})}
	c.settle = sync.OnceFunc(func() { close(c.settled) })
	c.closers = append(c.closers, client.Close, accounts.close)

	c.hostnames = hostnames.New(hostnames.Options{Changed: c.refresh, Memory: accounts[memory.Hostnames], Log: c.log})
	c.add(c.hostnames.Run)
	inputs := catalog.Inputs{Hostnames: c.hostnames, Log: c.log, Records: accounts[memory.Records], Derived: accounts[memory.DerivedSets]}
	for _, zone := range spec.ownZones {
		inputs.Zones = append(inputs.Zones, names.NewZone(zone, ""))
	}
	if spec.Health.Interval != 0 {
		if err := c.buildHealth(); err != nil {
			return nil, err
		}
		inputs.Health = c.health
	}
	c.store = catalog.NewStore(inputs)
	if spec.localNode.ID != "" {
		subnets, _ := bridges.Subnets() // followBridges reports an error.
		c.setBridges(subnets)
		c.add(c.followBridges)
	}

	c.buildStatusParts(from.predecessor)
	dump := c.restore(from)
	// With peers, their group is the source, and runs the watch when it must.
	if !spec.peers.IsSet() {
		source := c.watch(dump)
		c.add(func(ctx context.Context) { source.Run(ctx, c.apply) })
	}
	return c, nil
}

// watch returns the source that follows Nomad, going on from what is served.
func (c *cluster) watch(served registry.Dump) registry.Source {
	return c.missing.Beside(watch.New(watch.Options{
		Selection:   c.spec.Selection,
		Client:      c.client,
		Seed:        served,
		ObserveSync: metrics.SyncObserver(c.spec.Name),
		Memory:      c.memory[memory.Records],
		Log:         c.log,
	}))
}

func (c *cluster) refresh(keys []registry.Key) { c.store.Refresh(keys) }

func (c *cluster) refreshInstances(ids map[registry.Key][]string) { c.store.RefreshInstances(ids) }

func (c *cluster) setBridges(subnets []netip.Prefix) {
	c.store.SetBridges(catalog.Bridges{Node: c.spec.localNode.ID, Subnets: subnets})
}

func (c *cluster) followBridges(ctx context.Context) {
	bridges.Follow(ctx, c.setBridges, func(err error) {
		c.log.Warningf("Cannot follow this node's container bridges, so other nodes' bridge addresses may be served: %v", err)
	})
}

// savedDataDelay is how long a silent Nomad may keep the state file's data from clients.
const savedDataDelay = time.Second

// restore applies the seed, and returns it for the source to go on from.
func (c *cluster) restore(from seed) registry.Dump {
	dump := from.dump
	if old := from.predecessor; old != nil {
		snapshot := old.store.Snapshot()
		dump = snapshot.Dump()
		c.store.InheritDeparted(snapshot)
		c.hostnames.Inherit(old.hostnames)
		if c.health != nil && old.health != nil {
			c.health.Inherit(old.health)
		}
	}
	// Start-up waits for our own sync, lest a name that the predecessor learns meanwhile vanish.
	wasSynced := dump.Status.Synced
	dump.Status.Synced = false
	c.apply(registry.Update(dump))
	c.warm = wasSynced
	if from.dump.Status.Loaded {
		time.AfterFunc(savedDataDelay, c.settle)
	}
	return dump
}

func (c *cluster) apply(update registry.Update) {
	now := update.Status
	if c.health != nil {
		c.health.SetNodes(update.Nodes)
	}
	c.store.Update(update, !c.warm)
	c.warm = c.warm || now.Synced
	// With old data and a Nomad that fails, waiting would only keep the data from clients.
	if now.Synced || now.Loaded && now.Problem != "" {
		c.settle()
	}
}
