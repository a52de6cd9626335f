// Package wire is the protocol between copies: the messages of peers.proto, and the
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

// Version is that of the protocol. Copies of different versions do not talk.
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

// Server is the service Peers.
type Server interface {
	Describe(ctx context.Context, hello *Hello) (*Roster, error)
	// Follow receives Upstream, and sends Downstream or Encoded.
	Follow(stream grpc.ServerStream) error
}

const serviceName = "coredns_nomad.peers.Peers"

// NewServer returns a gRPC server for the service.
func NewServer(service Server, options ...grpc.ServerOption) *grpc.Server {
	describe := func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		hello := &Hello{}
		err := decode(hello)
		if err != nil {
			return nil, err
		}
		return service.Describe(ctx, hello)
	}
	follow := func(_ any, stream grpc.ServerStream) error { return service.Follow(stream) }

	server := grpc.NewServer(append(options, grpc.ForceServerCodecV2(newCodec()), grpc.MaxRecvMsgSize(MaxUpstream))...)
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: serviceName,
		Methods:     []grpc.MethodDesc{{MethodName: "Describe", Handler: describe}},
		Streams:     []grpc.StreamDesc{{StreamName: "Follow", Handler: follow, ServerStreams: true, ClientStreams: true}},
	}, nil)
	return server
}

// Describe asks a copy which hubs it knows.
func Describe(ctx context.Context, conn *grpc.ClientConn, hello *Hello) (*Roster, error) {
	roster := &Roster{}
	return roster, conn.Invoke(ctx, "/"+serviceName+"/Describe", hello, roster)
}

// Feed is the caller's end of Follow.
type Feed = grpc.BidiStreamingClient[Upstream, Downstream]

// Follow opens a stream to a hub.
func Follow(ctx context.Context, conn *grpc.ClientConn) (Feed, error) {
	description := &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}
	stream, err := conn.NewStream(ctx, description, "/"+serviceName+"/Follow",
		grpc.ForceCodecV2(newCodec()), grpc.MaxCallRecvMsgSize(MaxDownstream))
	if err != nil {
		return nil, err
	}
	return &grpc.GenericClientStream[Upstream, Downstream]{ClientStream: stream}, nil
}
