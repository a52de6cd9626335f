package lifecycle

import (
	"slices"

	"github.com/coredns/caddy"
)

type generationKey struct{}

// Of returns the generation that is being set up. It starts and stops with its server.
func Of(c *caddy.Controller) *Generation {
	if g, ok := c.Get(generationKey{}).(*Generation); ok {
		return g
	}
	g := &Generation{}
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

// loaded returns the generations of Caddy's instances, including any that is starting or stopping.
func loaded() (all []*Generation) {
	for _, instance := range caddy.Instances() {
		instance.StorageMu.RLock()
		if g, ok := instance.Storage[generationKey{}].(*Generation); ok {
			all = append(all, g)
		}
		instance.StorageMu.RUnlock()
	}
	return all
}

// stopAbandoned stops the generations whose load failed after they had started.
// Caddy tells them nothing, and only drops their instance from its list.
func stopAbandoned() {
	process.mu.Lock()
	abandoned := slices.Clone(process.running)
	process.mu.Unlock()
	for _, alive := range loaded() {
		abandoned = slices.DeleteFunc(abandoned, func(g *Generation) bool { return g == alive })
	}
	for _, g := range abandoned {
		g.stop()
	}
}
