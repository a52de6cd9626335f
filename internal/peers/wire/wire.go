// Package wire is the protocol between peers: the messages of peers.proto, and the
// gRPC service that carries them.
package wire

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// Version is that of the protocol. Peers of different versions do not talk.
const Version = 1

const (
	// MaxUpstream is the largest message to a hub: a report on some 3,000 registrations of one node.
	MaxUpstream = 1 << 20
	// MaxDownstream is the largest message from a hub: the list of its followers, for another hub.
	MaxDownstream = 4 << 20
)

// Encoded is a Downstream that was encoded once, for any number of followers.
type Encoded []byte

// Borrowed is an encoded Downstream whose memory is used again for the next.
type Borrowed []byte

// Encode encodes a message.
func Encode(message *Downstream) Encoded {
	// Only a string that is not UTF-8 can fail. Ours are addresses, labels and digests, or came in a message.
	encoded, _ := proto.Marshal(message)
	return encoded
}

// AppendToBatch adds a message to a Downstream that holds a batch, or is empty.
func AppendToBatch(batch, message Encoded) Encoded {
	const batchField = 6
	return protowire.AppendBytes(protowire.AppendTag(batch, batchField, protowire.BytesType), message)
}

// Unbatch returns the messages that a message stands for.
func Unbatch(message *Downstream) []*Downstream {
	if len(message.GetBatch()) > 0 {
		return message.GetBatch()
	}
	return []*Downstream{message}
}

// chunkBuffer holds the usual chunk of a snapshot, for which gRPC's own pool would take 1 MiB.
const chunkBuffer = 40 << 10

var chunkBuffers = mem.NewTieredBufferPool(chunkBuffer)

// Shared is an encoded Downstream that makes no garbage. Sending it frees one reference.
type Shared struct{ mem.Buffer }

// Share returns a copy, with one reference.
func Share(message Borrowed) Shared { return Shared{mem.Copy(message, chunkBuffers)} }

// codec is gRPC's own, but lets what is encoded pass as it is.
type codec struct{ encoding.CodecV2 }

func newCodec() codec { return codec{encoding.GetCodecV2(protocodec.Name)} }

func (c codec) Marshal(message any) (mem.BufferSlice, error) {
	switch message := message.(type) {
	case Encoded:
		return mem.BufferSlice{mem.SliceBuffer(message)}, nil
	case Shared:
		return mem.BufferSlice{message.Buffer}, nil
	}
	return c.CodecV2.Marshal(message)
}

// NewServer returns a gRPC server for the service, whose Follow may send Encoded and Shared.
func NewServer(service PeersServer, options ...grpc.ServerOption) *grpc.Server {
	server := grpc.NewServer(append(options, grpc.ForceServerCodecV2(newCodec()), grpc.MaxRecvMsgSize(MaxUpstream))...)
	RegisterPeersServer(server, service)
	return server
}

// Feed is the caller's end of Follow.
type Feed = Peers_FollowClient

// Follow opens a stream to a hub.
func Follow(ctx context.Context, conn *grpc.ClientConn) (Feed, error) {
	return NewPeersClient(conn).Follow(ctx, grpc.ForceCodecV2(newCodec()), grpc.MaxCallRecvMsgSize(MaxDownstream))
}
