package nomadapi

import (
	"context"
	"time"
)

// progressStep is how much of a reply earns it another replyTimeout. Or one tenant's
// long list, read on a busy node, would count as an outage of Nomad for all.
const progressStep = 1 << 20

type deadlineKey struct{}

// withDeadline is context.WithTimeout for a deadline that the reply's body can put off.
func withDeadline(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(timeout, func() { cancel(context.DeadlineExceeded) })
	return context.WithValue(ctx, deadlineKey{}, timer), func() {
		timer.Stop()
		cancel(nil)
	}
}

func putOffDeadline(ctx context.Context, by time.Duration) {
	if timer, has := ctx.Value(deadlineKey{}).(*time.Timer); has {
		timer.Reset(by)
	}
}
