package nomadapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
)

// A client's requests share one memory budget. Each may keep smallKept of its reply,
// and one at a time up to maxKept. Waiting for that turn cannot deadlock, as waiting
// for a share of a common pool could.
const (
	smallKept = 512 << 10
	// defaultShare makes maxKept a service of about 30,000 instances, or a list of 130,000 names.
	defaultShare = 12 << 20
	// maxReply bounds only time, so it is high: one tenant's tags are in everyone's list.
	maxReply    = 512 << 20
	maxTurnWait = time.Minute
)

// maxKept leaves a third of the share to the small replies.
func maxKept(share *memory.Account) int {
	if share == nil {
		return defaultShare / 3 * 2
	}
	return share.Limit() / 3 * 2
}

// body is the body of a reply with status 200, and its account in the budget.
type body struct {
	io.ReadCloser
	ctx context.Context
	// largeTurn is the client's. It holds a token while a reply keeps more than smallKept.
	largeTurn     chan struct{}
	hasTurn       bool
	share         *memory.Account
	kept, maxKept int

	size int64
	// failure is why the connection gave no more, unless the reply had ended.
	failure error
}

func (b *body) Read(p []byte) (int, error) {
	memory.Pace()
	n, err := b.ReadCloser.Read(p)
	if b.size%progressStep+int64(n) >= progressStep {
		putOffDeadline(b.ctx, replyTimeout)
	}
	b.size += int64(n)
	if b.size > maxReply {
		err = replyTooLong()
	}
	if err != nil && !errors.Is(err, io.EOF) {
		b.failure = err
	}
	return n, err
}

// keep charges for bytes that are held until the reply is decoded. It may wait for its turn.
func (b *body) keep(bytes int) error {
	b.kept += bytes
	b.share.Charge("", bytes)
	if b.kept > b.maxKept {
		_ = b.share.Refuse("one of Nomad's replies is too large, so what it holds keeps its last known records")
		return tooLarge("what is kept of the reply is larger than the limit of %.3g MiB", float64(b.maxKept)/(1<<20))
	}
	if b.kept <= smallKept || b.hasTurn {
		return nil
	}
	putOffDeadline(b.ctx, maxTurnWait)
	defer putOffDeadline(b.ctx, replyTimeout)
	select {
	case b.largeTurn <- struct{}{}:
		b.hasTurn = true
		return nil
	case <-b.ctx.Done():
		return transportError(b.ctx, b.ctx.Err())
	}
}

func (b *body) release() {
	b.share.Charge("", -b.kept)
	if b.hasTurn {
		<-b.largeTurn
	}
}

func replyTooLong() *Error {
	return tooLarge("the reply is larger than the limit of %d MiB", maxReply>>20)
}

func tooLarge(format string, args ...any) *Error {
	return &Error{Fault: TooLarge, Detail: fmt.Sprintf(format, args...)}
}
