package peers

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const (
	// reorderLimit is the most by which one report can overtake another. An older one is from a clock that was set back.
	reorderLimit = 2 * silenceLimit
	// reportLife is how long a hub keeps the report on a node that nobody polls or has a registration on.
	reportLife = 10 * time.Minute
	// maxReason is longer than any reason of ours. Reasons are shown to DNS clients.
	maxReason = 128
	// deferLimit is how long a report stays deferred. By then every hub has noticed a peer that fell
	// silent, and the report's author may have stopped polling.
	deferLimit = 2 * silenceLimit
)

type reportKey struct {
	cluster *cluster
	node    string
}

// heldReport is the latest report on a node, which a hub keeps for the followers to come.
type heldReport struct {
	// encoded is nil if there was no memory for it.
	encoded wire.Encoded
	by      string
	made    int64
	isEmpty bool
	at      time.Time
	// from is whom the hub has it from at first hand: a follower, or itself. It is nil for another hub.
	from *wire.Peer
	// deferred is a hub's report that came while the node's own peer was still heard.
	deferred *heldReport
}

func newHeldReport(report *wire.Report, from *wire.Peer) *heldReport {
	return &heldReport{
		encoded: wire.Encode(&wire.Downstream{Report: report}), by: string(report.GetBy()), made: report.GetMade(),
		isEmpty: len(report.GetVerdicts())+len(report.GetDoubts()) == 0, from: from,
	}
}

// size may be called on nil.
func (r *heldReport) size() int {
	if r == nil {
		return 0
	}
	return heldReportSize + len(r.encoded) + r.deferred.size()
}

// decode cannot fail, since we encoded it.
func (r *heldReport) decode() registry.Report {
	var message wire.Downstream
	_ = proto.Unmarshal(r.encoded, &message)
	return decodeReport(message.GetReport())
}

// reportedCluster checks a report, and returns the cluster that it is about.
func (g *Group) reportedCluster(report *wire.Report) (*cluster, error) {
	c := g.cluster(report.GetCluster())
	if c == nil || c.Checker == nil {
		return nil, faultf(faultJunk, "it sent verdicts for the cluster %.80q, which has no health here", report.GetCluster())
	}
	isOverlong := func(v *wire.Verdict) bool {
		return len(v.GetReason()) > maxReason || len(v.GetCheck()) > registry.MaxCheckName
	}
	if max(len(report.GetNode()), len(report.GetBy())) > maxNodeID || slices.ContainsFunc(report.GetVerdicts(), isOverlong) ||
		slices.ContainsFunc(report.GetDoubts(), isOverlong) {
		return nil, faultf(faultJunk, "it sent verdicts with overlong text")
	}
	return c, nil
}

// relayOwnReports passes on what this hub polls.
func (h *hub) relayOwnReports(ctx context.Context, c *cluster) {
	for report := range c.Checker.Reports(ctx) {
		own := newHeldReport(h.encodeReport(c, report), h.self)
		h.mu.Lock()
		h.relayReport(reportKey{c, report.Node}, own)
		h.mu.Unlock()
	}
}

// takeReport takes in a report from a follower, or with from nil from another hub.
func (h *hub) takeReport(report *wire.Report, from *wire.Peer) error {
	c, err := h.reportedCluster(report)
	if err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.relayReport(reportKey{c, string(report.GetNode())}, newHeldReport(report, from))
	return nil
}

// relayReport passes a report on, unless the one that is held counts for more. The caller holds mu.
func (h *hub) relayReport(key reportKey, next *heldReport) {
	next.at = time.Now()
	held := h.reports[key]
	if held != nil {
		isSameAuthor, overtaken := held.by != "" && held.by == next.by, time.Duration(held.made-next.made)
		if isSameAuthor && overtaken > 0 && overtaken < reorderLimit {
			return
		}
		if !isSameAuthor && held.by == key.node && h.presence.nodes[key.node] > 0 {
			h.deferReport(held, next)
			return
		}
	}
	news := item{message: next.encoded, to: everyone}
	if next.from == nil {
		news.to = followers
	}
	if next.isEmpty && (held == nil || held.isEmpty) {
		news.clears = key.node
	}
	h.passOn(news)
	if next.from != h.self {
		key.cluster.Checker.Receive(next.decode())
	}
	if !next.isEmpty && !h.hasRoomForReport(next.size()-held.size()) {
		next.encoded = nil
		_ = h.options.Memory.Refuse("followers that join this hub do not learn the verdicts on node %q until those change", key.node)
	}
	h.reports[key] = next
	h.reportBytes += next.size() - held.size()
}

func (h *hub) hasRoomForReport(bytes int) bool {
	return bytes <= 0 || h.reportBytes+bytes <= h.limits().reports
}

// deferReport replaces the report that waits behind held. It may be given nil.
func (h *hub) deferReport(held, next *heldReport) {
	if growth := next.size() - held.deferred.size(); h.hasRoomForReport(growth) {
		held.deferred = next
		h.reportBytes += growth
	}
}

// tidyReports lets deferred reports take effect, and forgets those on nodes that are gone. The caller holds mu.
func (h *hub) tidyReports() {
	if time.Since(h.tidiedAt) < time.Second {
		return
	}
	h.tidiedAt = time.Now()
	var inUse map[reportKey]bool
	for key, held := range h.reports {
		if held.deferred != nil && time.Since(held.deferred.at) > deferLimit {
			h.deferReport(held, nil)
		}
		switch {
		case h.presence.nodes[key.node] > 0:
		case held.deferred != nil:
			h.relayReport(key, held.deferred)
		case time.Since(held.at) > reportLife:
			if inUse == nil {
				inUse = h.nodesInUse()
			}
			held.at = time.Now()
			if !inUse[key] {
				delete(h.reports, key)
				h.reportBytes -= held.size()
			}
		}
	}
}

// nodesInUse returns the nodes that have a registration.
func (g *Group) nodesInUse() map[reportKey]bool {
	inUse := map[reportKey]bool{}
	for _, c := range g.clusters {
		for service := range c.records().Services {
			for registration := range service.Registrations.All {
				inUse[reportKey{c, registration.Node}] = true
			}
		}
	}
	return inUse
}
