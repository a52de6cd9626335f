package nomadapi

import (
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/corednsnomad/coredns-nomad/internal/jsonstream"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const (
	// greetingTimeout bounds the wait for the heartbeat that Nomad sends at once.
	// Some versions refuse a stream with 200 and silence.
	greetingTimeout = 5 * time.Second
	// silenceTimeout allows for the 30 s between heartbeats.
	silenceTimeout = 40 * time.Second
	// maxPatchBytes is for one frame's patches, which is some 100. It is no more than maxTags.
	maxPatchBytes = 32 << 10
)

// Frame is one message of the event stream. A heartbeat is an empty Frame.
type Frame struct {
	Index uint64
	// Changed ignores the events' types, which name the Raft message, not the change.
	Changed []registry.Key
	// Incomplete is set if more services changed than a frame may hold, which is about 8,000.
	Incomplete bool
	// Patches tells how they changed. It is empty unless it tells all.
	Patches []Patch
}

// Patch is one registration that is new, changed or removed.
type Patch struct {
	Key          registry.Key
	Registration registry.Registration
	Removed      bool
}

// Events passes the frames of the service topic to receive, from about the given
// index, until the stream ends. It always returns an error.
func (c *Client) Events(ctx context.Context, namespace string, index uint64, receive func(Frame)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(greetingTimeout, func() { cancel(context.DeadlineExceeded) })
	defer watchdog.Stop()

	query := url.Values{"topic": {"Service"}, "namespace": {namespace}, "index": {strconv.FormatUint(index, 10)}}
	return c.do(ctx, call{endpoint: "events", path: "/v1/event/stream", query: query, read: func(reply *http.Response, _ *agent) error {
		body := reply.Body.(*body)
		decoder := jsonstream.NewDecoder(body, maxRowString)
		for {
			body.size = 0 // The limit is for one frame.
			frame, err := c.readFrame(decoder)
			if errors.Is(err, io.EOF) {
				return errors.New("the event stream ended")
			}
			if err != nil {
				return body.explain(err)
			}
			watchdog.Reset(silenceTimeout)
			receive(frame)
		}
	}})
}

// AcceptsStream reports whether Nomad lets the token subscribe to the namespace.
func (c *Client) AcceptsStream(ctx context.Context, namespace string) (bool, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	accepted := false
	err := c.Events(ctx, namespace, math.MaxInt64, func(Frame) {
		accepted = true
		cancel()
	})
	if accepted || refused(err) || FaultOf(err) == Timeout {
		return accepted, nil
	}
	return false, err
}

// event is the part of api.Event that is needed. That type's payload is a map, which
// is slow to decode, and Nomad drops a reader that is slow.
type event struct {
	Type    string
	Payload struct{ Service registrationRow }
}

// The two types that say what happened to the registration. Others, such as PlanResult, do not.
const (
	registered   = "ServiceRegistration"
	deregistered = "ServiceDeregistration"
)

// readFrame keeps no more than smallKept, so the stream never waits for the budget.
func (c *Client) readFrame(decoder *jsontext.Decoder) (Frame, error) {
	var frame Frame
	seen, kept, patchRoom := map[registry.Key]bool{}, 0, maxPatchBytes
	add := func(e *event) error {
		row := &e.Payload.Service
		key := registry.Key{Namespace: row.Namespace, Service: shortName(row.ServiceName)}
		if key.Namespace == "" {
			return malformed("an event without a service")
		}
		// An ID that was cut short may be another registration's too.
		if patchRoom > 0 && (e.Type == registered || e.Type == deregistered) && len(row.ID) < maxRowString {
			patch := Patch{Key: key, Registration: row.registration(), Removed: e.Type == deregistered}
			patchRoom -= c.interner.Compact(&patch.Registration) + row.Tags.size
			frame.Patches = append(frame.Patches, patch)
		} else {
			patchRoom = 0
		}
		if seen[key] || frame.Incomplete {
			return nil
		}
		seen[key], frame.Changed = true, append(frame.Changed, key)
		kept += nameCost + len(key.Namespace) + len(key.Service)
		frame.Incomplete = kept > smallKept
		return nil
	}
	err := jsonstream.Members(decoder, func(member string) error {
		switch member {
		case "Index":
			return json.UnmarshalDecode(decoder, &frame.Index)
		case "Events":
			return jsonstream.Each(decoder, add)
		}
		return decoder.SkipValue()
	})
	if patchRoom <= 0 {
		frame.Patches = nil
	}
	return frame, err
}
