package nomad

import (
	"context"
	"time"

	"github.com/coredns/coredns/plugin/transfer"

	"github.com/corednsnomad/coredns-nomad/internal/lifecycle"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// watchers are the loops that follow the handler's view.
func (h *handler) watchers() []lifecycle.Loop {
	return []lifecycle.Loop{h.notifySecondaries, h.logExpiry}
}

func (h *handler) notifySecondaries(ctx context.Context) {
	if transferer, ok := h.Server.Handler("transfer").(*transfer.Transfer); ok {
		// Until start-up ends, a secondary that asks finds no server, or the one before a reload.
		h.AwaitData(ctx, time.Now())
		h.Primary.Notify(ctx, transferer.Notify, log)
	}
}

// logExpiry reports each cluster that passes max_stale. Only time brings that about,
// so the source, which logs all other changes of state, does not know of it.
func (h *handler) logExpiry(ctx context.Context) {
	states := make([]string, len(h.PerCluster))
	for v := range h.Live.Changes(ctx) {
		for i, cluster := range h.PerCluster {
			state := v.Clusters[i].State()
			if state == view.StateExpired && states[i] != state {
				lifecycle.ClusterLog(cluster.Name).Errorf("The data is older than max_stale (%s), so its names answer SERVFAIL. "+
					"To fix: bring Nomad back, or raise max_stale and reload", cluster.MaxStale)
			}
			states[i] = state
		}
	}
}
