package lifecycle

import (
	clog "github.com/coredns/coredns/plugin/pkg/log"

	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// Log is the plugin's log.
var Log = clog.NewWithPlugin("nomad")

// ClusterLog names the cluster in each line, unless it is the home cluster.
type ClusterLog string

func (name ClusterLog) prefixed(format string) string {
	if name == view.Home {
		return format
	}
	return "Cluster " + string(name) + ": " + format
}

// Infof implements registry.Logger.
func (name ClusterLog) Infof(format string, args ...any) { Log.Infof(name.prefixed(format), args...) }

// Warningf implements registry.Logger.
func (name ClusterLog) Warningf(format string, args ...any) {
	Log.Warningf(name.prefixed(format), args...)
}

// Errorf implements registry.Logger.
func (name ClusterLog) Errorf(format string, args ...any) { Log.Errorf(name.prefixed(format), args...) }
