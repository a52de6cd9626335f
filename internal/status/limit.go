package status

import (
	"fmt"
	"hash/crc32"
	"sync"

	"golang.org/x/time/rate"
)

// An explanation may take a millisecond or a scan, and any task may ask for one.
const questionsPerSecond, questionBurst = 2, 30

// ErrBusy is for a confined asker's question past that bound.
var ErrBusy = fmt.Errorf("too many questions: expected at most %d a second from the tasks of a namespace", questionsPerSecond)

// taskLimits spreads the namespaces over a few limiters, so that the sum is bounded and one seldom holds up another.
type taskLimits struct {
	once     sync.Once
	limiters [16]*rate.Limiter
}

func (l *taskLimits) allow(namespace string) bool {
	l.once.Do(func() {
		for i := range l.limiters {
			l.limiters[i] = rate.NewLimiter(questionsPerSecond, questionBurst)
		}
	})
	return l.limiters[crc32.ChecksumIEEE([]byte(namespace))%uint32(len(l.limiters))].Allow()
}
