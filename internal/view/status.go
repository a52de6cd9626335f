package view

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
