package state

import (
	"context"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const (
	// saveGap is the least time between two saves. A large file waits longer, so that
	// saving takes at most one part in saveShare of the time.
	saveGap   = time.Second
	saveShare = 50
	// savePeriod bounds how much older than it was the data looks after a crash.
	savePeriod = time.Minute
)

// Saver keeps a state file current.
type Saver struct {
	Path string
	// Clusters name the Stores, in order. Their dumps are not read.
	Clusters []Cluster
	Stores   []*catalog.Store
	Serial   func() uint32
	Log      registry.Logger

	// saved holds no snapshot, which would keep replaced records in memory.
	saved   []edition
	savedAt time.Time
	failing bool
}

// Run saves the clusters when they have changed, now and then for their age, and at the end.
func (s *Saver) Run(ctx context.Context) {
	subscription := catalog.Subscribe(s.Stores...)
	defer subscription.Close()
	gap, upToDate := saveGap, false
	for stopping := false; !stopping; {
		select {
		case <-time.After(gap):
		case <-ctx.Done():
		}
		if upToDate {
			select {
			case <-subscription.Changed:
			case <-time.After(time.Until(s.savedAt.Add(savePeriod))):
			case <-ctx.Done():
			}
		}
		subscription.Take()
		began := time.Now()
		stopping = ctx.Err() != nil
		upToDate = s.saveIfDue(stopping)
		gap = min(max(saveGap, saveShare*time.Since(began)), savePeriod)
	}
}

// saveIfDue reports whether the file is up to date.
func (s *Saver) saveIfDue(force bool) bool {
	now, snapshots := time.Now(), convert(s.Stores, (*catalog.Store).Snapshot)
	editions := convert(snapshots, func(s *catalog.Snapshot) edition { return edition{s.Version, s.Status} })
	if !force && now.Sub(s.savedAt) < savePeriod && slices.EqualFunc(editions, s.saved, savesAlike) {
		return true
	}
	// A file that was ignored stays until there is something better to put in its place.
	if !slices.ContainsFunc(snapshots, func(s *catalog.Snapshot) bool { return s.Status.Loaded }) {
		return false
	}
	err := s.save(snapshots)
	if err == nil {
		s.saved, s.savedAt = editions, now
	} else if !s.failing {
		s.Log.Warningf("Cannot write the state file %q: %v. To fix: check the folder's permissions and free space", s.Path, err)
	}
	s.failing = err != nil
	return err == nil
}

type edition struct {
	Version uint64
	Status  registry.Status
}

func savesAlike(a, b edition) bool {
	return a.Version == b.Version && a.Status.Loaded == b.Status.Loaded && a.Status.NodesLoaded == b.Status.NodesLoaded &&
		a.Status.StaleSince.Equal(b.Status.StaleSince) && a.Status.Scope.Equal(&b.Status.Scope)
}

func (s *Saver) save(snapshots []*catalog.Snapshot) error {
	file := File{Serial: s.Serial()}
	for i, cluster := range s.Clusters {
		if snapshots[i].Status.Loaded {
			cluster.Dump = snapshots[i].Dump()
			file.Clusters = append(file.Clusters, cluster)
		}
	}
	return Save(s.Path, file)
}
