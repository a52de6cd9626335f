package state

import (
	"context"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	// saveGap is the least time between two saves. To write a large file whole waits longer,
	// so that it takes at most one part in saveShare of the time.
	saveGap   = time.Second
	saveShare = 50
	// savePeriod bounds how much older than it was the data looks after a crash.
	savePeriod = time.Minute
	// minJournaled is the size of the records, about 150 registrations, below which their file is as quick to write whole.
	minJournaled = 100 << 10
)

// Saver keeps a state file current.
type Saver struct {
	Path string
	// Clusters name the Stores, in order. Their dumps are not read.
	Clusters []Cluster
	Stores   []*catalog.Store
	Serial   func() uint32
	Log      registry.Logger

	// saved holds no snapshot, which would keep replaced records in memory while the file waits its turn.
	saved   []edition
	savedAt time.Time
	// journal is nil if the file must be written whole, which is not before wholeAt.
	journal *journal
	wholeAt time.Time
	failing bool
}

// Run saves the clusters when they have changed, now and then for their age, and at the end.
func (s *Saver) Run(ctx context.Context) {
	subscription := catalog.Subscribe(s.Stores...)
	defer subscription.Close()
	for stopping, upToDate := false, false; !stopping; {
		wait.Sleep(ctx, saveGap)
		if upToDate {
			subscription.Changed.WaitUntil(ctx, s.savedAt.Add(savePeriod))
		}
		stopping = ctx.Err() != nil
		snapshots, changed := subscription.Take()
		upToDate = s.saveIfDue(snapshots, changed, stopping)
	}
}

// saveIfDue reports whether the file is up to date. At the end it is written whole, for any release to read.
func (s *Saver) saveIfDue(snapshots []*catalog.Snapshot, changed []registry.Key, isLast bool) bool {
	now, editions := time.Now(), convert(snapshots, func(s *catalog.Snapshot) edition { return edition{s.Version, s.Status} })
	if !isLast && now.Sub(s.savedAt) < savePeriod && slices.EqualFunc(editions, s.saved, savesAlike) {
		if s.journal != nil {
			s.journal.snapshots = snapshots
		}
		return true
	}
	if isLast || s.journal == nil || s.journal.append(snapshots, changed, s.Serial()) != nil {
		s.journal = nil
		if !isLast && now.Before(s.wholeAt) || !s.saveWhole(snapshots) {
			return false
		}
	}
	s.saved, s.savedAt = editions, now
	return true
}

type edition struct {
	Version uint64
	Status  registry.Status
}

func savesAlike(a, b edition) bool {
	return a.Version == b.Version && a.Status.StaleSince.Equal(b.Status.StaleSince) && sameCoverage(&a.Status, &b.Status)
}

func sameCoverage(a, b *registry.Status) bool {
	return a.Loaded == b.Loaded && a.NodesLoaded == b.NodesLoaded && a.Scope.Equal(&b.Scope)
}

// saveWhole reports whether it has written the file.
func (s *Saver) saveWhole(snapshots []*catalog.Snapshot) bool {
	began, file, size := time.Now(), File{Serial: s.Serial()}, 0
	for i, cluster := range s.Clusters {
		if snapshots[i].Status.Loaded {
			cluster.Dump, size = snapshots[i].Dump(), size+snapshots[i].Size
			file.Clusters = append(file.Clusters, cluster)
		}
	}
	// A file that was ignored stays until there is something better to put in its place.
	if len(file.Clusters) == 0 {
		return false
	}
	checksum, err := save(s.Path, file)
	if err == nil && size >= minJournaled {
		s.journal = newJournal(s.Path, checksum, snapshots)
	} else if err != nil && !s.failing {
		s.Log.Warningf("Cannot write the state file %q: %v. To fix: check the folder's permissions and free space", s.Path, err)
	}
	s.failing, s.wholeAt = err != nil, time.Now().Add(min(saveShare*time.Since(began), savePeriod))
	return err == nil
}
