package peers

import (
	"context"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

// missingRate is the most bytes a second that each follower gets of the list, which is sent whole.
const missingRate = 10 << 10

// MissingList is the services that a cluster's jobs should run and do not. A hub finds them, and a follower adopts them.
type MissingList interface {
	List() []registry.Missing
	Changed() wait.Signal
	Adopt([]registry.Missing)
}

// relayMissing passes the list on at each change.
func (h *hub) relayMissing(ctx context.Context, c *cluster) {
	for {
		message := wire.Encode(&wire.Downstream{Missing: encodeMissing(c.Name, c.Missing.List())})
		h.mu.Lock()
		h.missing[c] = message
		h.passOn(item{message: message, to: followers})
		h.mu.Unlock()
		if !wait.Sleep(ctx, time.Duration(len(message))*time.Second/missingRate) || !c.Missing.Changed().Wait(ctx) {
			return
		}
	}
}

func encodeMissing(cluster string, list []registry.Missing) *wire.Missing {
	encoded := &wire.Missing{Cluster: cluster}
	for _, missing := range list {
		job := &wire.Missing_Job{Namespace: []byte(missing.Job.Namespace), Id: []byte(missing.Job.ID)}
		for _, name := range missing.Services {
			job.Services = append(job.Services, []byte(name))
		}
		encoded.Jobs = append(encoded.Jobs, job)
	}
	return encoded
}

func (g *Group) receiveMissing(encoded *wire.Missing) error {
	c := g.cluster(encoded.GetCluster())
	if c == nil {
		return faultf(faultJunk, "it sent the missing services of the unknown cluster %.80q", encoded.GetCluster())
	}
	var list []registry.Missing
	for _, job := range encoded.GetJobs() {
		missing := registry.Missing{Job: registry.Job{Namespace: string(job.GetNamespace()), ID: string(job.GetId())}}
		for _, name := range job.GetServices() {
			missing.Services = append(missing.Services, string(name))
		}
		list = append(list, missing)
	}
	if c.Missing != nil {
		c.Missing.Adopt(list)
	}
	return nil
}
