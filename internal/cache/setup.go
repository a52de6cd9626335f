package cache

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
)

// Directive turns the cache on in a server block.
const Directive = "nomad_cache"

// Register puts the directive ahead of loop and forward, which a hit need not pass. It has no line in
// plugin.cfg, so that the one line for nomad is enough to run the job.
func Register() {
	plugin.Register(Directive, setup)
	if at := slices.IndexFunc(dnsserver.Directives, func(name string) bool { return name == "loop" || name == "forward" }); at >= 0 {
		dnsserver.Directives = slices.Insert(slices.Clone(dnsserver.Directives), at, Directive)
	}
}

// maxBytes is the size where the process has no limit on its memory, or a very high one.
const maxBytes = 64 << 20

// sharedStore serves all server blocks, so that they have one limit.
var sharedStore = sync.OnceValues(func() (*store, error) {
	limit, err := memory.ProcessLimit()
	return newStore(memory.Open(memory.Cache, min(limit.Share(memory.Cache), maxBytes), nil)), err
})

func setup(c *caddy.Controller) error {
	var first string
	c.Next()
	if c.Args(&first); c.Next() {
		return plugin.Error(Directive, c.Err("expected it once, with at most the IP:PORT of forward's first resolver"))
	}
	replies, err := sharedStore()
	if err != nil {
		return plugin.Error(Directive, err)
	}
	block := lastBlock.Add(1)
	dnsserver.GetConfig(c).AddPlugin(func(next plugin.Handler) plugin.Handler { return &handler{next, replies, block, first} })
	return nil
}

var lastBlock atomic.Uint32
