// Package wait has the ways in which a loop pauses until there is work.
package wait

import (
	"context"
	"math/rand/v2"
	"time"
)

// Signal wakes one goroutine. Signals that it has not yet seen count as one.
type Signal chan struct{}

// NewSignal returns a Signal that has not been sent.
func NewSignal() Signal { return make(Signal, 1) }

// Send never waits.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait returns at a signal. It returns false if ctx has ended.
func (s Signal) Wait(ctx context.Context) bool { return s.WaitUntil(ctx, time.Time{}) }

// WaitUntil is Wait that also returns at the deadline, unless that is zero.
func (s Signal) WaitUntil(ctx context.Context, deadline time.Time) bool {
	var expired <-chan time.Time
	if !deadline.IsZero() {
		expired = time.After(time.Until(deadline))
	}
	select {
	case <-s:
	case <-expired:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Sleep returns false if ctx has ended, which cuts the pause short.
func Sleep(ctx context.Context, pause time.Duration) bool {
	return Signal(nil).WaitUntil(ctx, time.Now().Add(pause))
}

// Jitter returns a random duration from least up to most, so that those who
// failed together do not try again together.
func Jitter(least, most time.Duration) time.Duration { return least + rand.N(max(most-least, 1)) }
