package peers

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
)

// audience says who gets a message.
type audience uint8

const (
	followers audience = 1 << iota
	otherHubs
	everyone = followers | otherHubs
)

// entry is a place in the send log. It has its item once it has a next.
type entry struct {
	// offset counts the bytes before the entry.
	offset int64

	item
	next atomic.Pointer[entry]
}

// item is a message, and whom it is for.
type item struct {
	message wire.Encoded
	to      audience
	// cluster is set for a change, which is only for those who have that cluster's snapshot.
	cluster *cluster
	// clears is the node of an empty report that follows no other kind. It is only for those who came with verdicts on that node.
	clears string
}

// sendLog is all that a hub sends, encoded once. Each reader holds its own place in it,
// and the collector frees what the slowest has passed.
type sendLog struct {
	mu  sync.Mutex
	end *entry
	// news is closed and replaced to wake the readers.
	news    chan struct{}
	wokenAt time.Time
	// isWakeDue is set while a timer is to wake them.
	isWakeDue bool
}

func newSendLog() *sendLog { return &sendLog{end: &entry{}, news: make(chan struct{})} }

// next returns the place of the next message.
func (l *sendLog) next() *entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.end
}

// grown returns a channel that is closed once there is more than now.
func (l *sendLog) grown() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.news
}

// append wakes every reader, also if the message is for nobody.
func (l *sendLog) append(message *wire.Downstream, to audience) {
	l.appendPaced(item{message: wire.Encode(message), to: to}, 0)
}

// appendPaced wakes the readers no sooner than gap after the last time.
func (l *sendLog) appendPaced(next item, gap time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.end
	l.end, e.item = &entry{offset: e.offset + int64(len(next.message))}, next
	e.next.Store(l.end)
	if pause := time.Until(l.wokenAt.Add(gap)); pause <= 0 {
		l.wake()
	} else if !l.isWakeDue {
		l.isWakeDue = true
		time.AfterFunc(pause, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.isWakeDue = false
			l.wake()
		})
	}
}

func (l *sendLog) wake() {
	close(l.news)
	l.news, l.wokenAt = make(chan struct{}), time.Now()
}
