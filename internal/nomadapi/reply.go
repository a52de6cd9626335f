package nomadapi

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
)

// maxReply allows a service of about 90,000 instances, or a list of 700,000 names.
const maxReply = 32 << 20

func tooLarge() *Error {
	return &Error{Fault: TooLarge, Detail: fmt.Sprintf("the reply is larger than the limit of %d MiB", maxReply>>20)}
}

// Meta is what Nomad says about a reply.
type Meta struct {
	// Index is that of the whole table of services. It is never 0.
	Index       uint64
	KnownLeader bool
	agent       *agent
}

// Reject returns an error that blames the agent which gave the reply.
func (m Meta) Reject(fault Fault, detail string) error {
	return &Error{Fault: fault, Detail: detail, agent: m.agent}
}

func decode[T any](reply *http.Response) (T, error) {
	var value T
	if reply.ContentLength > maxReply {
		return value, tooLarge()
	}
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxReply+1))
	if err != nil {
		return value, err
	}
	if len(body) > maxReply {
		return value, tooLarge()
	}
	if err := json.Unmarshal(body, &value); err != nil {
		return value, malformed("%q", err)
	}
	return value, nil
}

// readTable requests a list of rows that has an index, and converts them.
func readTable[Row, T any](ctx context.Context, c *Client, request call, convert func([]Row) (T, error)) (value T, meta Meta, err error) {
	request.read = func(reply *http.Response, from *agent) error {
		rows, err := decode[[]Row](reply)
		if err != nil {
			return err
		}
		index, err := strconv.ParseUint(reply.Header.Get("X-Nomad-Index"), 10, 64)
		switch {
		case err != nil:
			return malformed("no X-Nomad-Index header")
		case index == 0:
			return &Error{Fault: NoIndex, Detail: "an empty reply with index 0"}
		case rows == nil:
			return malformed("null in place of a list")
		}
		meta = Meta{Index: index, KnownLeader: reply.Header.Get("X-Nomad-KnownLeader") == "true", agent: from}
		value, err = convert(rows)
		return err
	}
	err = c.do(ctx, request)
	return value, meta, err
}
