// Package wire is the protocol between peers: the messages of peers.proto, and the
// gRPC service that carries them.
package wire

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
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

// Encode encodes a message.
func Encode(message *Downstream) Encoded {
	// Only a string that is not UTF-8 can fail. Ours are addresses, labels and digests, or came in a message.
	encoded, _ := proto.Marshal(message)
	return encoded
}

// codec is gRPC's own, but lets an Encoded pass as it is.
type codec struct{ encoding.CodecV2 }

func newCodec() codec { return codec{encoding.GetCodecV2(protocodec.Name)} }

func (c codec) Marshal(message any) (mem.BufferSlice, error) {
	encoded, ok := message.(Encoded)
	if ok {
		return mem.BufferSlice{mem.SliceBuffer(encoded)}, nil
	}
	return c.CodecV2.Marshal(message)
}

// NewServer returns a gRPC server for the service, whose Follow may send Encoded.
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
