package peers

import (
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
)

// maxRecipients share one snapshot. They all go at the pace of the slowest, and each
// has a socket's buffer to fill, so more would risk more than they save.
const maxRecipients = 6

// recipient is a follower's part in a snapshot.
type recipient struct {
	// chunks is closed after the last. offset is that of the send log when the snapshot was taken, and is set before the first.
	chunks chan wire.Shared
	offset int64
	// left is closed when it takes no more chunks.
	left chan struct{}
	// heldUp is how long it has kept the others waiting. err is set before chunks is closed, if it does not get them all.
	heldUp time.Duration
	err    error
}

func newRecipient() *recipient {
	return &recipient{chunks: make(chan wire.Shared), left: make(chan struct{})}
}

// startSnapshot is for a session that has taken a turn, which it gives back. It invites those that still wait for
// one, since to walk through the records costs more than to send them.
func (h *hub) startSnapshot(c *cluster) *recipient {
	recipients := []*recipient{newRecipient()}
	for range maxRecipients - 1 {
		other := newRecipient()
		select {
		case h.invitations[c] <- other:
			recipients = append(recipients, other)
		default:
		}
	}
	first := recipients[0]
	go func() {
		h.encodeSnapshot(c, recipients)
		<-h.snapshots
	}()
	return first
}

// encodeSnapshot takes it only now, or it might be older than what a recipient has, or has passed in the send log.
func (h *hub) encodeSnapshot(c *cluster, recipients []*recipient) {
	c.mu.Lock()
	records, offset := c.replica.Clone(), h.sendLog.next().offset
	c.mu.Unlock()
	for _, r := range recipients {
		r.offset = offset
	}
	for chunk := range records.Snapshot(c.Name) {
		memory.Pace()
		shared, isAlone := wire.Share(chunk), len(recipients) == 1
		recipients = slices.DeleteFunc(recipients, func(r *recipient) bool { return !r.give(shared, isAlone) })
		shared.Free()
		if len(recipients) == 0 {
			return
		}
	}
	for _, r := range recipients {
		close(r.chunks)
	}
}

// give ends the recipient's part if the chunk is not taken. One that is alone may be as slow as it likes.
func (r *recipient) give(chunk wire.Shared, isAlone bool) (isTaken bool) {
	var tooLate <-chan time.Time
	if !isAlone {
		tooLate = time.After(maxLag - r.heldUp)
	}
	began := time.Now()
	chunk.Ref()
	select {
	case r.chunks <- chunk:
		r.heldUp += time.Since(began)
		return true
	case <-r.left:
	case <-tooLate:
		r.err = faultf(faultSlow, "it has held up the snapshot of other followers for %s", maxLag)
	}
	chunk.Free()
	close(r.chunks)
	return false
}

// sendSnapshot sends the one that is due first. It answers pings also while another recipient holds the next chunk up.
func (s *session) sendSnapshot(r *recipient) (err error) {
	defer close(r.left)
	for err == nil {
		select {
		case <-s.pinged:
			err = s.pong(s.ping.Load())
		case chunk, isMore := <-r.chunks:
			if !isMore {
				s.snapshotAt[s.due[0]], s.due = r.offset, s.due[1:]
				return r.err
			}
			err = s.stream.SendMsg(chunk)
		}
	}
	return err
}
