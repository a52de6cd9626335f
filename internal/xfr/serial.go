package xfr

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/view"
)

const (
	// unsavedSerials is well above the number given out between two saves of the state file.
	unsavedSerials = 60
	// serialLifetime bounds how long a secondary can be wrong through what no version shows:
	// an addr name that has lapsed, or a serial from before a restart that was ahead of ours.
	serialLifetime = 10 * time.Minute
)

// Serials gives out rising SOA serials, none below the clock. Its zero value is ready for use.
type Serials struct{ last atomic.Uint32 }

// Last returns the highest serial given out.
func (s *Serials) Last() uint32 { return s.last.Load() }

// Resume goes on from a saved serial, which after a crash was not the last.
func (s *Serials) Resume(saved uint32) { s.next(saved + unsavedSerials) }

func (s *Serials) next(atLeast uint32) uint32 {
	for {
		last := s.last.Load()
		if next := max(last+1, atLeast); s.last.CompareAndSwap(last, next) {
			return next
		}
	}
}

// zoneVersion is all about each cluster that decides which records it gives.
type zoneVersion []clusterVersion

type clusterVersion struct {
	records         uint64
	usable, demoted bool
}

func versionOf(v *view.View) zoneVersion {
	version := make(zoneVersion, len(v.Clusters))
	for i, cluster := range v.Clusters {
		version[i] = clusterVersion{cluster.Version, cluster.Unusable == nil, cluster.Demoted}
	}
	return version
}

type numberedVersion struct {
	version zoneVersion
	serial  uint32
	given   time.Time
}

// Serial returns the serial of a view. A version gets its number when somebody first asks,
// so a burst of changes does not run the serial ahead of the clock, where a restart would
// take it back. Should the reader of an older view come late, the next gets a higher serial still.
func (p *Primary) Serial(v *view.View) uint32 {
	for version := versionOf(v); ; {
		latest, now := p.latest.Load(), time.Now()
		if latest != nil && slices.Equal(latest.version, version) && now.Sub(latest.given) < serialLifetime {
			return latest.serial
		}
		p.latest.CompareAndSwap(latest, &numberedVersion{version, p.Serials.next(uint32(now.Unix())), now})
	}
}

// RecentSerial is for negative answers, where nobody compares it.
func (p *Primary) RecentSerial(v *view.View) uint32 {
	if latest := p.latest.Load(); latest != nil {
		return latest.serial
	}
	return p.Serial(v)
}
