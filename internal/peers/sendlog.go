package peers

import (
	"sync"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
)

// audience says who gets a message.
type audience uint8

const (
	followers audience = 1 << iota
	otherHubs
	everyone = followers | otherHubs
)

// entry is a place in the send log. Its other fields are set when written is closed.
type entry struct {
	written chan struct{}
	// offset counts the bytes before the entry.
	offset int64

	item
	next *entry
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
}

func newSendLog() *sendLog { return &sendLog{end: &entry{written: make(chan struct{})}} }

// next returns the place of the next message.
func (l *sendLog) next() *entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.end
}

// append wakes every reader, also if the message is for nobody.
func (l *sendLog) append(message *wire.Downstream, to audience, c *cluster) {
	l.appendItem(item{message: wire.Encode(message), to: to, cluster: c})
}

func (l *sendLog) appendItem(next item) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.end
	l.end = &entry{written: make(chan struct{}), offset: e.offset + int64(len(next.message))}
	e.item, e.next = next, l.end
	close(e.written)
}

func (e *entry) isWritten() bool {
	select {
	case <-e.written:
		return true
	default:
		return false
	}
}
