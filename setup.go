package nomad

import (
	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"

	"github.com/corednsnomad/coredns-nomad/internal/cache"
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
		return nil
	})
	h.Server.AddPlugin(func(next plugin.Handler) plugin.Handler {
		h.next = next
		return h
	})
	return nil
}
