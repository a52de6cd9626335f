package view

import (
	"cmp"
	"fmt"
	"time"
)

// Status returns the lines of a _status answer.
func (v *View) Status() []string {
	lines := make([]string, len(v.Clusters))
	for i, cluster := range v.Clusters {
		status := &cluster.Status
		lines[i] = fmt.Sprintf("cluster=%s state=%s index=%d age=%s services=%d last_error=%s", v.options.PerCluster[i].Name,
			cluster.State(), status.Index, status.Age().Round(time.Second), cluster.Counts.Services, cmp.Or(PlainText(status.LastError, 400), "none"))
	}
	return lines
}

// The states of a cluster, as operators see them.
const (
	StateLoading = "loading"
	StateCurrent = "current"
	StateStale   = "stale"
	StateExpired = "expired"
)

// State names the cluster's freshness.
func (c *Cluster) State() string {
	switch {
	case !c.Status.Loaded:
		return StateLoading
	case c.Unusable != nil:
		return StateExpired
	case c.Stale != nil:
		return StateStale
	}
	return StateCurrent
}
