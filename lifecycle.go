package nomad

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coredns/caddy"

	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/state"
	"github.com/corednsnomad/coredns-nomad/internal/virtual"
	"github.com/corednsnomad/coredns-nomad/internal/xfr"
)

// generation is all the stanzas of one load of the Corefile. On a reload, the new
// one starts before the old one stops, and takes over each cluster whose settings are
// unchanged: its source never notices.
type generation struct {
	stanzas []*stanza
	// router is nil without the option virtual.
	router *virtual.Router
	// started is set when start-up has finished waiting for Nomad.
	started, stopped atomic.Bool

	stopWorkers context.CancelFunc
	workers     sync.WaitGroup
}

// process is all that must outlive a reload, which only package-level state does.
var process struct {
	// mu guards running: the generations that have started and not stopped, oldest first.
	mu      sync.Mutex
	running []*generation
	// mu also guards seats.
	seats map[seatKey]*publish.Seat
	// newest is the last of them to have finished starting, or was if there is none.
	newest  atomic.Pointer[generation]
	serials xfr.Serials
	saving  sync.Mutex
}

type generationKey struct{}

// generationOf returns the generation that is being set up.
func generationOf(c *caddy.Controller) *generation {
	if g, ok := c.Get(generationKey{}).(*generation); ok {
		return g
	}
	g := &generation{}
	c.Set(generationKey{}, g)
	c.OnStartup(func() error {
		stopAbandoned()
		return g.start()
	})
	c.OnRestartFailed(func() error {
		stopAbandoned()
		return nil
	})
	c.OnShutdown(func() error {
		g.stop()
		return nil
	})
	return g
}

func (g *generation) add(s *stanza) error {
	for _, other := range g.stanzas {
		if err := s.checkPublishers(other); err != nil {
			return err
		}
		// Else a block would start with records that its own token may not read.
		sameAccess := func(a, b config.Cluster) bool { return reflect.DeepEqual(a.Connection, b.Connection) }
		if s.StateFile != "" && s.StateFile == other.StateFile && !slices.EqualFunc(s.Clusters, other.Clusters, sameAccess) {
			return fmt.Errorf("another block that reaches Nomad differently has the state file %q: expected a file for each", s.StateFile)
		}
		if err := cmp.Or(checkSameRules(s.Config, other.Config), checkPeersListen(s.Config, other.Config)); err != nil {
			return err
		}
	}
	// Those with a state file come first, so that a cluster which blocks share starts from it.
	place := len(g.stanzas)
	if s.StateFile != "" {
		place = 0
	}
	g.stanzas = slices.Insert(g.stanzas, place, s)
	return nil
}

func (g *generation) start() error {
	began := time.Now()
	if err := g.acquire(); err != nil {
		g.stop()
		return err
	}
	for _, s := range g.stanzas {
		s.awaitData(context.Background(), began)
	}
	// Not sooner, since the servers listen only once we return.
	g.started.Store(true)
	process.newest.Store(g)
	return nil
}

// ready speaks for all stanzas, since the ready plugin asks only the last.
func (g *generation) ready() bool {
	if !g.started.Load() {
		g = process.newest.Load() // In a reload, the old generation still answers the queries.
	}
	return g != nil && !slices.ContainsFunc(g.stanzas, func(s *stanza) bool { return !s.live.Current().Home().Status.Loaded })
}

// acquire gives each stanza its clusters, and starts the generation's own workers.
func (g *generation) acquire() error {
	process.mu.Lock()
	defer process.mu.Unlock()
	ctx, cancel := context.WithCancel(context.Background())
	g.stopWorkers, process.running = cancel, append(process.running, g)
	start := func(worker func(context.Context)) { g.workers.Go(func() { worker(ctx) }) }

	files := state.Files{}
	for _, s := range g.stanzas {
		for _, wanted := range s.Clusters {
			c, err := s.acquireCluster(newClusterSettings(s.Config, wanted), files)
			if err != nil {
				return err
			}
			s.clusters = append(s.clusters, c)
		}
		if err := s.joinPeers(); err != nil {
			return err
		}
		s.connect(start)
	}
	for _, file := range files {
		process.serials.Resume(file.Serial)
	}
	for _, saver := range g.savers() {
		start(saver.Run)
	}
	return g.startRouter(start)
}

// acquireCluster returns a running cluster with these settings, or starts one with the best
// data there is: that of a running cluster of the same origin, else the state file's.
func (s *stanza) acquireCluster(settings clusterSettings, files state.Files) (*cluster, error) {
	if same := findCluster(func(_ *stanza, c *cluster) bool { return reflect.DeepEqual(c.settings, settings) }); same != nil {
		return same, nil
	}
	wanted := settings.stored()
	predecessor := findCluster(func(holder *stanza, c *cluster) bool {
		// Only the same block may hand data to another token.
		entitled := holder.identity() == s.identity() || reflect.DeepEqual(c.settings.Connection, settings.Connection)
		return entitled && c.settings.Name == wanted.Name && c.settings.stored().Origin.Same(wanted.Origin) && c.store.Snapshot().Status.Loaded
	})
	if predecessor != nil {
		return startCluster(settings, seed{predecessor: predecessor})
	}
	return startCluster(settings, seed{dump: files.Restore(s.StateFile, wanted, clusterLog(settings.Name))})
}

// findCluster returns the newest running cluster that fits, or nil.
func findCluster(fits func(*stanza, *cluster) bool) *cluster {
	for _, g := range slices.Backward(process.running) {
		for _, s := range g.stanzas {
			for _, c := range s.clusters {
				if fits(s, c) {
					return c
				}
			}
		}
	}
	return nil
}

// savers returns a saver for each state file, by path.
func (g *generation) savers() map[string]*state.Saver {
	savers, active := map[string]*state.Saver{}, func() bool { return process.newest.Load() == g }
	for _, s := range g.stanzas {
		if s.StateFile == "" {
			continue
		}
		if savers[s.StateFile] == nil {
			savers[s.StateFile] = &state.Saver{Path: s.StateFile, Serial: process.serials.Last, Writing: &process.saving, Active: active, Log: log}
		}
		for _, c := range s.clusters {
			if saver := savers[s.StateFile]; !slices.Contains(saver.Stores, c.store) {
				saver.Stores, saver.Clusters = append(saver.Stores, c.store), append(saver.Clusters, c.settings.stored())
			}
		}
	}
	return savers
}

// stop ends the clusters that no other generation uses. It is safe to repeat.
func (g *generation) stop() {
	process.mu.Lock()
	defer process.mu.Unlock()
	if !slices.Contains(process.running, g) {
		return
	}
	process.running = slices.DeleteFunc(process.running, func(other *generation) bool { return other == g })
	if len(process.running) > 0 && process.newest.Load() == g {
		process.newest.Store(process.running[len(process.running)-1])
	}
	g.stopped.Store(true)
	g.stopWorkers()
	g.workers.Wait()
	if g.router != nil {
		removeUnwantedRules()
	}
	for _, s := range g.stanzas {
		for _, held := range s.clusters {
			if findCluster(func(_ *stanza, c *cluster) bool { return c == held }) == nil {
				held.stop()
			}
		}
	}
}

// stopAbandoned stops the generations whose load failed after they had started.
// Caddy tells them nothing, and only drops their instance from its list.
func stopAbandoned() {
	process.mu.Lock()
	abandoned := slices.Clone(process.running)
	process.mu.Unlock()
	for _, instance := range caddy.Instances() {
		instance.StorageMu.RLock()
		alive, _ := instance.Storage[generationKey{}].(*generation)
		instance.StorageMu.RUnlock()
		abandoned = slices.DeleteFunc(abandoned, func(g *generation) bool { return g == alive })
	}
	for _, g := range abandoned {
		g.stop()
	}
}
