package peers

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const (
	// maxVerdicts is the bytes of one report's verdicts, and leaves room for the rest of its message.
	maxVerdicts = wire.MaxUpstream - 4<<10
	// verdictFraming is the most that a verdict takes in a report, besides its own size.
	verdictFraming = 4
)

// encodeReport leaves out the verdicts that a message has no room for, doubts first.
func (g *Group) encodeReport(c *cluster, report registry.Report) *wire.Report {
	encoded := &wire.Report{Cluster: c.Name, Node: []byte(report.Node), By: []byte(report.By), Made: time.Now().UnixNano()}
	for _, v := range report.Verdicts {
		list := &encoded.Verdicts
		if v.Doubt {
			list = &encoded.Doubts
		}
		*list = append(*list, &wire.Verdict{
			Namespace: []byte(v.Service.Namespace), Service: []byte(v.Service.Service), Id: []byte(v.ID),
			Created: v.Created, Reason: []byte(v.Reason), Check: []byte(v.Check), Since: v.Since,
		})
	}
	var room int
	encoded.Verdicts, room = fitVerdicts(encoded.GetVerdicts(), maxVerdicts)
	encoded.Doubts, _ = fitVerdicts(encoded.GetDoubts(), room)
	if omitted := len(report.Verdicts) - len(encoded.GetVerdicts()) - len(encoded.GetDoubts()); omitted > 0 {
		c.warnOfReport.Do(func() {
			g.options.Log.Warningf("The verdicts on node %q are larger than the limit of %d MiB. Other peers serve the %d with the longest "+
				"names, whatever their checks say. To fix: shorten the names of that node's groups, tasks and ports", report.Node, wire.MaxUpstream>>20, omitted)
		})
	}
	return encoded
}

// fitVerdicts drops the largest first, so that a job with long names hurts only itself. It returns the room that is left.
func fitVerdicts(verdicts []*wire.Verdict, room int) ([]*wire.Verdict, int) {
	sizes := make(map[*wire.Verdict]int, len(verdicts))
	for _, v := range verdicts {
		sizes[v] = proto.Size(v) + verdictFraming
		room -= sizes[v]
	}
	if room < 0 {
		slices.SortStableFunc(verdicts, func(a, b *wire.Verdict) int { return cmp.Compare(sizes[a], sizes[b]) })
	}
	for room < 0 {
		room += sizes[verdicts[len(verdicts)-1]]
		verdicts = verdicts[:len(verdicts)-1]
	}
	return verdicts, room
}

func decodeReport(encoded *wire.Report) registry.Report {
	report := registry.Report{Node: string(encoded.GetNode()), By: string(encoded.GetBy())}
	all := slices.Concat(encoded.GetVerdicts(), encoded.GetDoubts())
	report.Verdicts = slices.Grow(report.Verdicts, len(all))
	for i, v := range all {
		report.Verdicts = append(report.Verdicts, registry.Verdict{
			Service: registry.Key{Namespace: string(v.GetNamespace()), Service: string(v.GetService())},
			ID:      string(v.GetId()), Created: v.GetCreated(), Reason: string(v.GetReason()), Check: string(v.GetCheck()),
			Doubt: i >= len(encoded.GetVerdicts()), Since: v.GetSince(),
		})
	}
	return report
}
