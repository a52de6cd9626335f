package nomadtest

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const (
	heartbeatPeriod = 30 * time.Second
	bufferedFrames  = 100
)

// StreamMode is how the event stream behaves.
type StreamMode int

// The modes of the event stream.
const (
	StreamWorks StreamMode = iota
	// StreamLosesEvents sends heartbeats, but writes leave no event.
	StreamLosesEvents
	// StreamMislabels gives every event the type PlanResult, as when a node is lost.
	StreamMislabels
	// StreamRefusesSilently answers new subscriptions with 200 and nothing more, as Nomad 1.11 does.
	StreamRefusesSilently
	// StreamRefuses answers new subscriptions with 500, as older versions do.
	StreamRefuses
)

// SetStream changes the mode of the event stream.
func (c *Cluster) SetStream(mode StreamMode) {
	c.update(func() { c.broker.mode = mode })
}

// EndStreams closes the open streams, as Nomad does to a reader that falls behind.
func (c *Cluster) EndStreams() {
	c.update(func() { c.broker.endings++ })
}

// frame is one write.
type frame struct {
	index         uint64
	key           registry.Key
	before, after []registry.Registration
}

type broker struct {
	mode StreamMode
	// buffer holds the latest frames; dropped counts those before them.
	buffer  []frame
	dropped int
	// A subscription lasts while these stay as they were when it began.
	endings, resets int
}

func (b *broker) broadcast(f frame) {
	if b.mode == StreamLosesEvents {
		return
	}
	b.buffer = append(b.buffer, f)
	if len(b.buffer) > bufferedFrames {
		b.buffer, b.dropped = b.buffer[1:], b.dropped+1
	}
}

func (b *broker) reset() {
	b.buffer, b.dropped = nil, 0
	b.resets++
}

func (c *Cluster) serveStream(w http.ResponseWriter, r *http.Request) {
	namespace := namespaceOf(r)
	from, _ := strconv.ParseUint(r.URL.Query().Get("index"), 10, 64)
	c.mu.Lock()
	start, covered := c.broker, []string{namespace}
	if namespace == "*" {
		covered = slices.Clone(c.table.namespaces) // One made later yields no events.
	}
	c.mu.Unlock()
	if start.mode == StreamRefuses {
		http.Error(w, "EventBroker not configured", http.StatusInternalServerError)
		return
	}
	// An index older than the buffer is no error: what came between is lost.
	position := start.dropped
	for _, f := range start.buffer {
		if f.index < from {
			position++
		}
	}
	out, heartbeat := json.NewEncoder(w), time.NewTicker(heartbeatPeriod)
	defer heartbeat.Stop()
	for beat := true; ; {
		c.mu.Lock()
		token, _ := c.resolve(secretOf(r))
		now, changed := c.broker, c.changed
		c.mu.Unlock()
		if start.mode == StreamRefusesSilently || now.resets != start.resets || !token.readsAll(covered) {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
			return
		}
		if now.endings != start.endings || position < now.dropped {
			return
		}
		if beat {
			_ = out.Encode(struct{}{})
		}
		for _, f := range now.buffer[position-now.dropped:] {
			position++
			if slices.Contains(covered, f.key.Namespace) {
				_ = out.Encode(f.message(now.mode == StreamMislabels))
			}
		}
		_ = http.NewResponseController(w).Flush()
		select {
		case <-r.Context().Done():
			return
		case <-heartbeat.C:
			beat = true
		case <-changed:
			beat = false
		}
	}
}

type message struct {
	Index  uint64
	Events []event
}

type event struct {
	Topic, Type, Key, Namespace string
	FilterKeys                  []string
	Index                       uint64
	Payload                     struct{ Service api.ServiceRegistration }
}

func (f frame) message(mislabel bool) message {
	m := message{Index: f.index}
	add := func(kind string, r registry.Registration) {
		if mislabel {
			kind = "PlanResult"
		}
		e := event{Topic: "Service", Type: kind, Key: r.ID, Namespace: f.key.Namespace, FilterKeys: []string{r.Job, f.key.Service}, Index: f.index}
		e.Payload.Service = row(f.key, r)
		m.Events = append(m.Events, e)
	}
	for _, r := range f.after {
		if at, found := slices.BinarySearchFunc(f.before, r, byID); !found || !f.before[at].Equal(r) {
			add("ServiceRegistration", r)
		}
	}
	for _, r := range f.before {
		if _, found := slices.BinarySearchFunc(f.after, r, byID); !found {
			add("ServiceDeregistration", r)
		}
	}
	return m
}
