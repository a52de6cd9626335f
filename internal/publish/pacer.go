package publish

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"

	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	// paceDivisor leaves room in a provider's rate limit for the account's other users, and burst is one change's requests.
	paceDivisor = 4
	burst       = 3
	// throttledTries keep one throttled page from starting a listing again.
	throttledTries = 4
	requestTimeout = 30 * time.Second
)

// ThrottledError says that a request was turned away for its rate, and had no effect.
type ThrottledError struct {
	// RetryAfter is zero if the provider has not said.
	RetryAfter time.Duration
}

func (*ThrottledError) Error() string { return "the provider is throttling our requests" }

// Pacer keeps the requests of a Provider well within Limits.RequestsPerSecond.
type Pacer struct{ limiter *rate.Limiter }

// NewPacer is for limits that have a rate.
func NewPacer(limits Limits) Pacer {
	return Pacer{rate.NewLimiter(rate.Limit(limits.RequestsPerSecond/paceDivisor), burst)}
}

// Do makes a request in its turn, and again if it is throttled for a moment.
func (p Pacer) Do(ctx context.Context, request func(context.Context) error) error {
	for try := 1; ; try++ {
		// Only giving up the lease has a deadline, and that saves others a long wait.
		if _, isUrgent := ctx.Deadline(); !isUrgent && !wait.Sleep(ctx, p.limiter.Reserve().Delay()) {
			return ctx.Err()
		}
		bounded, cancel := context.WithTimeout(ctx, requestTimeout)
		err := request(bounded)
		cancel()
		throttled, is := errors.AsType[*ThrottledError](err)
		if !is || throttled.RetryAfter > 0 || try == throttledTries || !wait.Sleep(ctx, jitter(time.Second/2<<try)) {
			return err
		}
	}
}
