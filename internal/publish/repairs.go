package publish

import (
	"slices"
	"time"
)

// A name that needs contestedRepairs within repairWindow is contested.
const (
	contestedRepairs = 3
	repairWindow     = time.Hour
)

// repairHistory remembers the repairs of one name.
type repairHistory struct {
	times []time.Time
	until time.Time
}

// permitsRepair starts the pause if one more repair would be too many.
func (h *repairHistory) permitsRepair(now time.Time) bool {
	h.times = slices.DeleteFunc(h.times, func(at time.Time) bool { return now.Sub(at) >= repairWindow })
	if len(h.times)+1 >= contestedRepairs {
		h.until = now.Add(repairWindow)
	}
	return !h.active(now)
}

func (h *repairHistory) active(now time.Time) bool { return now.Before(h.until) }
