package nomad

import (
	"slices"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"

	"github.com/corednsnomad/coredns-nomad/internal/allow"
	"github.com/corednsnomad/coredns-nomad/internal/cache"
	"github.com/corednsnomad/coredns-nomad/internal/capture"
	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/inflight"
	"github.com/corednsnomad/coredns-nomad/internal/jobconfig"
	"github.com/corednsnomad/coredns-nomad/internal/lifecycle"
	"github.com/corednsnomad/coredns-nomad/internal/metrics"
)

func init() {
	plugin.Register(pluginName, setup)
	plugin.Register(config.RootDirective, setupRoot)
	// Short names are logged and counted, and obey the stanza's allow in place of the block's.
	dnsserver.Directives = slices.Insert(slices.Clone(dnsserver.Directives), max(slices.Index(dnsserver.Directives, "acl"), 0), config.RootDirective)
	// With these, any CoreDNS that has the plugin can run the system job.
	jobconfig.Register()
	allow.Register()
	cache.Register()
	capture.Register()
	inflight.Register()
	metrics.Register()
	inflight.Divert = capture.Relay
}

var log = lifecycle.Log

// Accepted tells a program that keeps its last good Corefile whether Nomad has accepted the running one, or why it never will.
func Accepted() (bool, error) { return lifecycle.Accepted() }

// setup starts nothing: a later error in the Corefile would orphan it.
func setup(c *caddy.Controller) error {
	parsed, err := config.Parse(c)
	if err != nil {
		return plugin.Error(pluginName, err)
	}
	if err := inflight.LimitConnections(c); err != nil {
		return plugin.Error(pluginName, err)
	}
	inflight.Exempt(parsed.Peers.Listen.Port())
	generation := lifecycle.Of(c)
	h := &handler{Block: lifecycle.Block{Config: parsed, Server: dnsserver.GetConfig(c), Keys: c.ServerBlockKeys}, ready: generation.Ready}
	h.Readers, h.Siblings = h.watchers, func() []*dnsserver.Config { return serverConfigs(c) }
	if err := generation.Add(&h.Block); err != nil {
		return plugin.Error(pluginName, c.Err(err.Error()))
	}
	c.OnStartup(func() error {
		h.recursive = h.resolvesOtherNames(c)
		h.warnIfUnreachable()
		return nil
	})
	h.guardEarlierPlugins()
	h.Server.AddPlugin(func(next plugin.Handler) plugin.Handler {
		h.setNext(next)
		return h
	})
	switch {
	case !h.ShortNames && len(h.Capture) == 0:
		if h.Explain && c.Get(stanzaForRoot{}) == nil {
			c.Set(stanzaForRoot{}, h) // For the _why of published names, and of those in hosts.
		}
	case slices.Contains(plugin.OriginsFromArgsOrServerBlock(nil, h.Keys), "."):
		joinRoot(h.Server, func() *handler { return h })
	default:
		c.Set(stanzaForRoot{}, h)
	}
	return nil
}

// stanzaForRoot is the key of the stanza that has short_names or capture outside the root zone's block.
type stanzaForRoot struct{}

func setupRoot(c *caddy.Controller) error {
	if c.Next(); c.Next() {
		return plugin.Error(config.RootDirective, c.Err("expected it once, with no argument"))
	}
	joinRoot(dnsserver.GetConfig(c), func() *handler {
		h, _ := c.Get(stanzaForRoot{}).(*handler)
		return h
	})
	return nil
}

// joinRoot gives the root zone's block what a stanza's short_names and capture need there.
// The stanza, if any, is known only when the plugins are chained, since nomad may be set up last.
func joinRoot(root *dnsserver.Config, stanza func() *handler) {
	hasShortNames := func() bool { return stanza() != nil && stanza().ShortNames }
	for i, build := range root.Plugin {
		root.Plugin[i] = func(next plugin.Handler) plugin.Handler {
			if hasShortNames() {
				return bypassCache(build(next), next)
			}
			return build(next)
		}
	}
	root.Plugin = slices.Insert(root.Plugin, 0, func(next plugin.Handler) plugin.Handler {
		if h := stanza(); h != nil && len(h.Capture) > 0 {
			return &capture.Responder{Resolvers: h.Capture, Allow: h.Allow, Next: next}
		}
		return next
	})
	root.AddPlugin(func(next plugin.Handler) plugin.Handler {
		h := stanza()
		// Capture takes outside names, so a plugin must follow that resolves them.
		if h != nil && (next != nil || len(h.Capture) == 0) {
			h.Root = root
		}
		return &shortNames{h, next}
	})
}
