package nomad

import (
	"context"

	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/health"
	"github.com/corednsnomad/coredns-nomad/internal/metrics"
	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// monitor is a cluster's health, with the connection to the local node's agent if there is one.
type monitor struct {
	*health.Monitor
	agent *nomadapi.LocalAgent
}

// newMonitor returns nil without the health option.
func newMonitor(settings clusterSettings, client *nomadapi.Client, changed func([]registry.Key)) (*monitor, error) {
	if settings.Health == (config.Health{}) {
		return nil, nil //nolint:nilnil // No monitor is no error.
	}
	m, local, log := &monitor{}, settings.localNode, clusterLog(settings.Name)
	options := health.Options{
		Interval: settings.Health.Interval, Rate: settings.Health.Rate,
		Nomad: client, LocalNode: local.ID, Filtered: settings.Selection.Filter != "", Shared: settings.group != nil,
		Changed: changed, Log: log,
	}
	if settings.Name == config.Home && len(local.Agent.Addresses) > 0 {
		agent, err := nomadapi.NewLocalAgent(local.Agent, local.TokenFile, nomadapi.Options{Observe: metrics.RequestObserver(settings.Name)})
		if err != nil {
			return nil, err
		}
		if local.TokenFile != "" && nomadapi.IsUnwritten(local.TokenFile) {
			log.Infof("The token_file of local_node, %q, is missing or empty. Until it is written, its agent gets the stanza's token", local.TokenFile)
		}
		m.agent, options.LocalAgent = agent, agent
	}
	m.Monitor = health.New(options)
	return m, nil
}

func (m *monitor) run(ctx context.Context) {
	m.Run(ctx)
	if m.agent != nil {
		m.agent.Close()
	}
}
