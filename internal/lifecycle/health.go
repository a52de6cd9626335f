package lifecycle

import (
	"github.com/corednsnomad/coredns-nomad/internal/health"
	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/metrics"
	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

func (c *cluster) buildHealth() error {
	local := c.spec.localNode
	options := health.Options{
		Interval: c.spec.Health.Interval, Rate: c.spec.Health.Rate,
		Nomad: c.client, LocalNode: local.ID, Filtered: c.spec.Selection.Filter != "", Shared: c.spec.peers.IsSet(),
		Changed: c.refreshInstances, Memory: c.memory[memory.Health], Log: c.log,
	}
	if c.spec.Name == view.Home {
		options.RunCheck = health.RunCheck
	}
	if c.spec.Name == view.Home && len(local.Agent.Addresses) > 0 {
		agent, err := nomadapi.NewLocalAgent(local.Agent, local.TokenFile, nomadapi.Options{Observe: metrics.RequestObserver(c.spec.Name)})
		if err != nil {
			return err
		}
		if local.TokenFile != "" && nomadapi.IsUnwritten(local.TokenFile) {
			c.log.Infof("The token_file of local_node, %q, is missing or empty. Until it is written, its agent gets the stanza's token", local.TokenFile)
		}
		options.LocalAgent = agent
		c.closers = append(c.closers, agent.Close)
	}
	c.health = health.New(options)
	c.add(c.health.Run)
	return nil
}
