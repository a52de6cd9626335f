package lifecycle

import (
	"context"
	"fmt"

	"github.com/corednsnomad/coredns-nomad/internal/metrics"
	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// buildSecrets needs no hand-over: two that copy the same item write the same text.
func buildSecrets(g *Generation) error {
	for _, b := range g.blocks {
		for _, secret := range b.Secrets {
			client, err := nomadapi.New(secret.Task, nomadapi.Options{Observe: metrics.RequestObserver(view.Home)})
			if err != nil {
				return fmt.Errorf("secrets: %w", err)
			}
			item := nomadapi.Item{Client: client, Namespace: secret.Namespace, Path: secret.Variable, Name: secret.Item, Fallback: secret.Fallback}
			g.run(func(ctx context.Context) {
				defer client.Close()
				item.CopyTo(ctx, secret.File, Log)
			})
		}
	}
	return nil
}
