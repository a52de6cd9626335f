package watch

import (
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/chunked"
	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// A read costs the servers in proportion to the service. So a large one takes each change from
// its event, and one read for many changes makes sure that no event was lost among them.

const (
	// largeService is the number of instances from which a read costs a server about 2 ms.
	largeService = 256
	// confirmPeriod is about how long that read is put off.
	confirmPeriod = 45 * time.Second
	// maxPatchBacklog is how many outcomes may wait. Past that, one read is quicker than a patch for each.
	maxPatchBacklog = 16
)

type patchState struct {
	// least is how many instances a service needs to be patched.
	least int
	// confirmAt is zero while no patch waits for its read.
	confirmAt time.Time
}

// patch applies a frame to a service, and reports whether it has.
func (w *Watcher) patch(e *entry, frame nomadapi.Frame) bool {
	// Only Nomad can say what passes a filter.
	if len(frame.Patches) == 0 || e.Registrations.Len() < w.patches.least || w.Filter != "" {
		return false
	}
	isWhole := e.have > 0 && !e.behind() && !e.fetching && e.lack == 0 && e.StaleSince.IsZero()
	if !isWhole || w.stream.gap || frame.Index <= max(e.have, e.patched) {
		return false
	}
	registrations, fits := e.Registrations, true
	for _, patch := range frame.Patches {
		if patch.Key == e.Key && fits {
			registrations, fits = withPatch(registrations, patch, frame.Index)
		}
	}
	if !fits {
		return false
	}
	e.patched, w.list.highest = frame.Index, max(w.list.highest, frame.Index)
	w.keep(e, registrations)
	if w.patches.confirmAt.IsZero() {
		w.patches.confirmAt = time.Now().Add(jittered(confirmPeriod))
	}
	return true
}

// withPatch returns false if the patch shows that an earlier event was lost.
func withPatch(held registry.Registrations, patch nomadapi.Patch, index uint64) (registry.Registrations, bool) {
	var edits chunked.Edits[*registry.Registration]
	next := patch.Registration
	at, end := held.Span(next.ID)
	switch found := at < end; {
	case patch.Removed && found && held.At(at).Equal(next):
		edits.Put(at, at+1)
	case patch.Removed:
	case found && held.At(at).Created == next.Created:
		edits.Put(at, at+1, &next)
	case !found && next.Created == index:
		edits.Put(at, at, &next)
	}
	return held.Splice(edits), len(edits) > 0
}

// confirmPatches reads the services that were patched since their last read.
func (w *Watcher) confirmPatches(next *alarm) {
	if w.patches.confirmAt.IsZero() || !next.due(w.patches.confirmAt) {
		return
	}
	w.patches.confirmAt = time.Time{}
	for _, e := range w.mirror.entries {
		if e.patched > e.have {
			w.want(e, e.patched, routine)
		}
	}
}
