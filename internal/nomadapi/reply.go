package nomadapi

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/corednsnomad/coredns-nomad/internal/jsonstream"
)

const (
	// maxRowString is the length at which a string in a table's row is cut. It still
	// exceeds maxTag if all of it is escapes, of six bytes each.
	maxRowString = 8 << 10
	// maxDocumentString is the same for other replies. A variable holds up to 64 KiB.
	maxDocumentString = 128 << 10
)

// Meta is what Nomad says about a reply.
type Meta struct {
	// Index is that of the whole table. It is never 0.
	Index       uint64
	KnownLeader bool
	// Size is the length of the reply in bytes.
	Size int64
	// Cut are the namespaces of which a Listing has only some services, for lack of memory.
	Cut   []string
	agent *agent
}

// Reject returns an error that blames the agent which gave the reply.
func (m Meta) Reject(fault Fault, detail string) error {
	return &Error{Fault: fault, Detail: detail, agent: m.agent}
}

// decode reads a reply that is one small document. All its text counts against the budget.
func decode[T any](reply *http.Response) (T, error) {
	var value T
	body := reply.Body.(*body)
	text, err := io.ReadAll(chargedReader{jsonstream.Truncate(body, maxDocumentString), body})
	if err == nil {
		err = json.Unmarshal(text, &value)
	}
	return value, body.explain(err)
}

type chargedReader struct {
	io.Reader
	body *body
}

func (r chargedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if refusal := r.body.keep(n); refusal != nil {
		return n, refusal
	}
	return n, err
}

// readTable requests a list of rows that has an index. readRows consumes the list
// as a stream, and charges the body for what it keeps.
func (c *Client) readTable(ctx context.Context, request call, readRows func(*jsontext.Decoder, *body) error) (Meta, error) {
	var meta Meta
	request.read = func(reply *http.Response, from *agent) error {
		body := reply.Body.(*body)
		decoder := c.decoders.Get().(*jsontext.Decoder)
		defer c.decoders.Put(decoder)
		jsonstream.Reset(decoder, body, maxRowString)
		if decoder.PeekKind() == jsontext.Null.Kind() {
			return malformed("null in place of a list")
		}
		if err := readRows(decoder, body); err != nil {
			return body.explain(err)
		}
		if err := jsonstream.End(decoder); err != nil {
			return body.explain(err)
		}
		index, err := strconv.ParseUint(reply.Header.Get("X-Nomad-Index"), 10, 64)
		switch {
		case err != nil:
			return malformed("no X-Nomad-Index header")
		case index == 0:
			return &Error{Fault: NoIndex, Detail: "an empty reply with index 0"}
		}
		meta = Meta{Index: index, KnownLeader: reply.Header.Get("X-Nomad-KnownLeader") == "true", Size: body.size, agent: from}
		return nil
	}
	err := c.do(ctx, request)
	return meta, err
}

// explain tells a broken connection from a broken reply. It does not repeat the
// decoder's words, which quote parts of the reply too short to be masked.
func (b *body) explain(err error) error {
	_, ours := errors.AsType[*Error](err)
	switch {
	case err == nil, ours:
		return err
	case b.failure != nil:
		return b.failure
	case errors.Is(err, jsonstream.ErrLongRun):
		return tooLarge("%v", jsonstream.ErrLongRun)
	}
	return malformed("not the expected JSON, within its first %d bytes", b.size)
}
