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

// entry is a place in the backlog. Its other fields are set when written is closed.
type entry struct {
	written chan struct{}
	// offset counts the bytes before the entry.
	offset int64

	message wire.Encoded
	to      audience
	// cluster is set for a change, which is only for those who have that cluster's snapshot.
	cluster *cluster
	next    *entry
}

// backlog is all that a hub sends, encoded once. Each reader holds its own place in it,
// and the collector frees what the slowest has passed.
type backlog struct {
	mu  sync.Mutex
	end *entry
}

func newBacklog() *backlog { return &backlog{end: &entry{written: make(chan struct{})}} }

// next returns the place of the next message.
func (b *backlog) next() *entry {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.end
}

// append wakes every reader, also if the message is for nobody.
func (b *backlog) append(message *wire.Downstream, to audience, c *cluster) {
	encoded := wire.Encode(message)
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.end
	b.end = &entry{written: make(chan struct{}), offset: e.offset + int64(len(encoded))}
	e.message, e.to, e.cluster, e.next = encoded, to, c, b.end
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
