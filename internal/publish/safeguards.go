package publish

import (
	"slices"
	"time"
)

const (
	// A removal of more than half of our values, and more than massRemoval, waits for massRemovalWait.
	massRemoval     = 10
	massRemovalWait = 15 * time.Minute

	// A name that needs contestedRepairs within contestWindow is contested.
	contestedRepairs = 3
	contestWindow    = time.Hour
)

// tally counts values that we claim, and those of them that nothing asks for.
type tally struct {
	claimed, surplus int
}

// brake holds back a removal so large that it is more likely a fault than a wish.
type brake struct {
	total tally
	// since is when the surplus became that large, or zero.
	since time.Time
}

func (b *brake) replace(old, fresh tally) {
	b.total.claimed += fresh.claimed - old.claimed
	b.total.surplus += fresh.surplus - old.surplus
}

// remaining returns how much longer removals must wait.
func (b *brake) remaining(now time.Time) time.Duration {
	if b.total.surplus <= massRemoval || 2*b.total.surplus <= b.total.claimed {
		b.since = time.Time{}
		return 0
	}
	if b.since.IsZero() {
		b.since = now
	}
	return max(0, massRemovalWait-now.Sub(b.since))
}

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
