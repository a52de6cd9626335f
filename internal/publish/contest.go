package publish

import (
	"slices"
	"time"
)

// A name that needs contestedRepairs within contestWindow is contested.
const (
	contestedRepairs = 3
	contestWindow    = time.Hour
)

// contest remembers the repairs of one name.
type contest struct {
	repairs []time.Time
	until   time.Time
}

// permitsRepair starts the pause if one more repair would be too many.
func (c *contest) permitsRepair(now time.Time) bool {
	c.repairs = slices.DeleteFunc(c.repairs, func(at time.Time) bool { return now.Sub(at) >= contestWindow })
	if len(c.repairs)+1 >= contestedRepairs {
		c.until = now.Add(contestWindow)
	}
	return !c.active(now)
}

func (c *contest) active(now time.Time) bool { return now.Before(c.until) }
