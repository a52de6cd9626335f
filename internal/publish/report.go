package publish

import (
	"hash/crc32"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/btree"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// outcome is the state of a name, and the reason. The zero value is for a name that is none of our business.
type outcome struct {
	state  State
	detail string
}

// report is what the next Status is made from. It logs each change once.
type report struct {
	eligible bool
	err      string
	result   Result
	counts   map[State]int
	// Each name is in one of these.
	published, waiting, failed btree.Map[string, outcome]
	// rejected is by "namespace/service".
	rejected btree.Map[string, []string]
	// wouldDo is a checksum of the latest line that a dry run has logged for a name.
	wouldDo map[string]uint32
}

func newReport() report {
	return report{eligible: true, counts: map[State]int{}, wouldDo: map[string]uint32{}}
}

// unsettled yields the names that have failed, and then those that wait.
func (r *report) unsettled() iter.Seq2[string, outcome] {
	return func(yield func(string, outcome) bool) {
		more := true
		r.failed.Scan(func(name string, o outcome) bool {
			more = yield(name, o)
			return more
		})
		if more {
			r.waiting.Scan(yield)
		}
	}
}

func (p *Publisher) noteOutcome(name string, fresh outcome) {
	r := &p.report
	var old outcome
	for _, list := range []*btree.Map[string, outcome]{&r.published, &r.waiting, &r.failed} {
		if removed, found := list.Delete(name); found {
			old = removed
			r.counts[old.state]--
		}
	}
	if fresh.state == "" || fresh.state == Published {
		delete(r.wouldDo, name)
	}
	switch {
	case fresh.state == "":
		return
	case fresh.state == Published:
		r.published.Set(name, fresh)
	case fresh.state.Failed():
		r.failed.Set(name, fresh)
	default:
		r.waiting.Set(name, fresh)
	}
	r.counts[fresh.state]++
	if fresh.state.Failed() && fresh != old {
		p.Log.Warningf("Cannot publish %s (%s): %s", name, fresh.state, fresh.detail)
	}
}

func (r *report) isUnsettled(name string) bool {
	_, isWaiting := r.waiting.Get(name)
	_, hasFailed := r.failed.Get(name)
	return isWaiting || hasFailed
}

func rejectionsSize(rejections []string) (bytes int) {
	for _, rejection := range rejections {
		bytes += serviceSize + 2*len(rejection)
	}
	return bytes
}

// noteRejections reports whether there was room for them.
func (p *Publisher) noteRejections(key registry.Key, rejections []string) (fit bool) {
	r, service := &p.report, key.Namespace+"/"+key.Service
	old, _ := r.rejected.Get(service)
	if !p.desired.memory.TakeFor(key.Namespace, rejectionsSize(rejections)-rejectionsSize(old)) {
		return false
	}
	r.counts[Rejected] += len(rejections) - len(old)
	r.rejected.Delete(service)
	if len(rejections) > 0 {
		r.rejected.Set(service, rejections)
	}
	for _, rejection := range rejections {
		if !slices.Contains(old, rejection) {
			p.Log.Warningf("Service %+.130q cannot publish %s", service, rejection)
		}
	}
	return true
}

func (r *report) rejectedServices() (keys []registry.Key) {
	for service := range r.rejected.Scan {
		namespace, name, _ := strings.Cut(service, "/")
		keys = append(keys, registry.Key{Namespace: namespace, Service: name})
	}
	return keys
}

func (p *Publisher) noteDryRun(name string, planned plan) {
	text := planned.describe()
	sum := crc32.ChecksumIEEE([]byte(text))
	if p.report.wouldDo[name] != sum {
		p.Log.Infof("Dry run, would publish %s: %s", name, text)
	}
	p.report.wouldDo[name] = sum
}

// noteError logs a change of the kind of error, since the text of one may vary with each try.
func (p *Publisher) noteError(err error) {
	r := &p.report
	switch {
	case err == nil && r.err != "":
		p.Log.Infof("Publishing in %s works again", p.Zone)
	case err != nil && (r.err == "" || resultOf(err) != r.result || resultOf(err) != ResultFailed && err.Error() != r.err):
		p.Log.Errorf("Cannot publish in %s: %v", p.Zone, err)
	}
	r.err, r.result = "", resultOf(err)
	if err != nil {
		r.err = err.Error()
	}
}

func (p *Publisher) role() Role {
	switch {
	case !p.report.eligible:
		return Idle
	case p.DryRun:
		return DryRun
	case p.lease.held && time.Since(p.lease.beatAt) <= missedBeats*p.Heartbeat:
		return Writer
	}
	return Standby
}

func (p *Publisher) makeStatus() *Status {
	r := &p.report
	s := &Status{Zone: p.Zone, Owner: p.Owner, Role: p.role(), Error: r.err, Requests: p.requests}
	if r.eligible {
		s.Counts, s.Owners, s.DeadOwners = maps.Clone(r.counts), len(p.liveness), len(p.notAlive)
		s.Unsettled, s.Published = firstNames(r.unsettled()), firstNames(r.published.Scan)
		s.Rejected = firstNames(p.rejections)
		s.Counts[Rejected] += len(p.full)
		s.settings, s.rejected = &p.Settings, r.rejected.Copy()
		s.outcomes = []*btree.Map[string, outcome]{r.published.Copy(), r.waiting.Copy(), r.failed.Copy()}
	}
	return s
}

func (p *Publisher) rejections(yield func(string, outcome) bool) {
	for _, namespace := range slices.Sorted(maps.Keys(p.full)) {
		if !yield(namespace+"/*", outcome{Rejected, p.full[namespace]}) {
			return
		}
	}
	for service, rejections := range p.report.rejected.Scan {
		for _, rejection := range rejections {
			if !yield(service, outcome{Rejected, rejection}) {
				return
			}
		}
	}
}

func firstNames(outcomes iter.Seq2[string, outcome]) []NameStatus {
	var list []NameStatus
	for name, o := range outcomes {
		if len(list) == MaxListed {
			break
		}
		list = append(list, NameStatus{name, o.state, o.detail})
	}
	return list
}
