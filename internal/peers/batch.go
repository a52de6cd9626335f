package peers

import (
	"encoding/binary"

	"google.golang.org/grpc"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
)

// batchSize is where a batch ends.
const batchSize = 16 << 10

// batcher sends the small messages that have piled up as one. When all nodes start, each
// follower gets reports from all, and gRPC takes far longer over a message than over its bytes.
type batcher struct {
	stream grpc.ServerStream
	// isOff is set for a peer that takes no batches.
	isOff bool

	waiting []wire.Encoded
	// size is the most that they take in a batch.
	size int
}

// add may keep the message until flush.
func (b *batcher) add(message wire.Encoded) error {
	size := 1 + binary.MaxVarintLen32 + len(message)
	if b.isOff || b.size+size > batchSize {
		if err := b.flush(); err != nil {
			return err
		}
	}
	b.waiting, b.size = append(b.waiting, message), b.size+size
	return nil
}

func (b *batcher) flush() error {
	waiting, size := b.waiting, b.size
	b.waiting, b.size = nil, 0
	switch len(waiting) {
	case 0:
		return nil
	case 1:
		return b.stream.SendMsg(waiting[0])
	}
	batch := make(wire.Encoded, 0, size)
	for _, message := range waiting {
		batch = wire.AppendToBatch(batch, message)
	}
	return b.stream.SendMsg(batch)
}
