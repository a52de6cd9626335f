package nomad

import (
	"errors"
	"slices"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"

	"github.com/corednsnomad/coredns-nomad/internal/cache"
	"github.com/corednsnomad/coredns-nomad/internal/capture"
	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/inflight"
	"github.com/corednsnomad/coredns-nomad/internal/jobconfig"
	"github.com/corednsnomad/coredns-nomad/internal/lifecycle"
)

func init() {
	plugin.Register(pluginName, setup)
	// With these, any CoreDNS that has the plugin can run the system job.
	jobconfig.Register()
	cache.Register()
	inflight.Register()
}

var log = lifecycle.Log

// setup starts nothing: a later error in the Corefile would orphan it.
func setup(c *caddy.Controller) error {
	parsed, err := config.Parse(c)
	if err != nil {
		return plugin.Error(pluginName, err)
	}
	if err := inflight.LimitConnections(c); err != nil {
		return plugin.Error(pluginName, err)
	}
	generation := lifecycle.Of(c)
	h := &handler{Block: lifecycle.Block{Config: parsed, Server: dnsserver.GetConfig(c), Keys: c.ServerBlockKeys}, ready: generation.Ready}
	h.Readers = h.watchers
	if err := generation.Add(&h.Block); err != nil {
		return plugin.Error(pluginName, c.Err(err.Error()))
	}
	c.OnStartup(func() error {
		h.recursive = h.resolvesOtherNames(c)
		h.warnIfUnreachable()
		if len(h.Capture) > 0 && h.next == nil {
			return plugin.Error(pluginName, errors.New("capture would take outside names that this block cannot resolve: expected a forward in it"))
		}
		return nil
	})
	if h.ShortNames {
		bypassCache(h.Server.Plugin)
	}
	if len(h.Capture) > 0 {
		h.Server.Plugin = slices.Insert(h.Server.Plugin, 0, func(next plugin.Handler) plugin.Handler {
			return &capture.Responder{Resolvers: h.Capture, Allow: h.Allow, Next: next}
		})
	}
	h.Server.AddPlugin(func(next plugin.Handler) plugin.Handler {
		h.next = next
		return h
	})
	return nil
}
