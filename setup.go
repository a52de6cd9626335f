package nomad

import (
	"context"
	"fmt"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/transfer"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/view"
	"github.com/corednsnomad/coredns-nomad/internal/xfr"
)

func init() { plugin.Register(pluginName, setup) }

// stanza is one nomad block of the Corefile: its handler, and all that feeds that or reads from it.
type stanza struct {
	*handler
	// server and keys describe the server block around it. Its other plugins are known from start-up on.
	server *dnsserver.Config
	keys   []string
	// clusters matches Config.Clusters, from start-up on.
	clusters []*cluster
}

// setup starts nothing: a later error in the Corefile would orphan it.
func setup(c *caddy.Controller) error {
	parsed, err := config.Parse(c)
	if err != nil {
		return plugin.Error(pluginName, err)
	}
	g := generationOf(c)
	s := &stanza{handler: &handler{Config: parsed, ready: g.ready}, server: dnsserver.GetConfig(c), keys: c.ServerBlockKeys}
	s.nestZones(g.stanzas)
	c.OnStartup(func() error {
		s.recursive = s.resolvesOtherNames(c)
		return nil
	})
	if err := g.add(s); err != nil {
		return plugin.Error(pluginName, c.Err(err.Error()))
	}
	s.server.AddPlugin(func(next plugin.Handler) plugin.Handler {
		s.next = next
		return s.handler
	})
	return nil
}

// identity is the same for the same server block after a reload.
func (s *stanza) identity() string {
	return fmt.Sprint(s.keys, s.server.ListenHosts, s.server.ViewName)
}

// connect completes the handler once the stanza has its clusters, and starts the readers of its view.
func (s *stanza) connect(start func(worker func(context.Context))) {
	var stores []*catalog.Store
	for _, c := range s.clusters {
		c.store.KeepDeparted(s.TTL)
		stores = append(stores, c.store)
	}
	s.live = view.NewLive(s.Config, stores)
	s.primary = &xfr.Primary{Config: s.Config, Live: s.live, Serials: &process.serials, ListenHosts: s.server.ListenHosts}

	start(s.logExpiry)
	s.startPublishers(start)
	if transferer, ok := s.server.Handler("transfer").(*transfer.Transfer); ok {
		start(func(ctx context.Context) {
			// Until start-up ends, a secondary that asks finds no server, or the one before a reload.
			s.awaitData(ctx, time.Now())
			s.primary.Notify(ctx, transferer.Notify, log)
		})
	}
	s.warnIfUnreachable()
}

// awaitData waits for the home cluster only: no other may delay a start.
func (s *stanza) awaitData(ctx context.Context, began time.Time) {
	select {
	case <-s.clusters[config.HomeIndex].settled:
	case <-time.After(time.Until(began.Add(s.StartupTimeout))):
	case <-ctx.Done():
	}
}

// logExpiry reports each cluster that passes max_stale. Only time brings that about,
// so the source, which logs all other changes of state, does not know of it.
func (s *stanza) logExpiry(ctx context.Context) {
	states := make([]string, len(s.Clusters))
	for v := range s.live.Changes(ctx) {
		for i, cluster := range s.Clusters {
			state := v.Clusters[i].State()
			if state == view.StateExpired && states[i] != state {
				clusterLog(cluster.Name).Errorf("The data is older than max_stale (%s), so its names answer SERVFAIL. "+
					"To fix: bring Nomad back, or raise max_stale and reload", cluster.MaxStale)
			}
			states[i] = state
		}
	}
}
