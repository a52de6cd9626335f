package publish

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unique"
)

const (
	// batchSize is how many names share an update. Each update costs a primary a disk write.
	batchSize = 50
	// batchParts is into how many a batch is divided that has failed.
	batchParts = 8
)

type pendingWrite struct {
	name string
	plan
}

// nextBatch takes names from the lane whose turn it is, and marks them, so that the next step checks what came of it.
func (p *Publisher) nextBatch(now time.Time) (batch []pendingWrite) {
	limit, valuesLeft, bytesLeft := batchSize, p.limits.BatchValues, p.limits.BatchBytes
	p.queue.takeTurn(func(turn priority, name string) bool {
		e := p.entries[name]
		if e == nil || e.queued != turn {
			return true
		}
		if e.batchLimit > 0 {
			limit = min(limit, int(e.batchLimit))
		}
		if len(batch) >= limit {
			return false
		}
		if planned, _ := p.planName(name, now); p.mayWrite(e, &planned) {
			values, bytes := planned.size()
			if valuesLeft, bytesLeft = valuesLeft-values, bytesLeft-bytes; len(batch) > 0 && min(valuesLeft, bytesLeft) < 0 {
				return false
			}
			batch = append(batch, pendingWrite{name, planned})
		}
		e.queued = notQueued
		p.mark(name)
		return true
	})
	return batch
}

// writeBatch returns no refusal, which is a matter of the names and not of the zone.
func (p *Publisher) writeBatch(ctx context.Context, batch []pendingWrite, now time.Time) error {
	if len(batch) == 0 {
		return nil
	}
	updates := make([]Update, len(batch))
	for i, w := range batch {
		updates[i] = w.Update
	}
	err := p.write(ctx, merge(updates...))
	for _, w := range batch {
		e := p.entries[w.name]
		p.zone.outdate(w.name)
		if err == nil {
			p.noteWrite(w, now)
			continue
		}
		switch {
		case resultOf(err) == ResultThrottled:
			continue
		case errors.Is(err, ErrConflict):
			if e.attempts++; e.attempts == 1 {
				continue // One lost race says nothing against a name.
			}
		case !errors.Is(err, ErrRefused):
			e.previous = valuesOf(e.previous).intersect(w.claim).sorted() // It may have been applied.
		case len(batch) == 1:
			if e.refusals == 0 {
				e.refusal = unique.Make(fmt.Sprintf("%v (with %d values of ours)", err, len(w.claim))).Value()
			}
			e.refusals, e.refusedAt = e.refusals+1, uint32(p.requests.Writes[ResultRefused])
		}
		e.batchLimit = uint8((len(batch) + batchParts - 1) / batchParts)
	}
	if errors.Is(err, ErrRefused) {
		return nil
	}
	return err
}

func (p *Publisher) noteWrite(w pendingWrite, now time.Time) {
	e := p.entries[w.name]
	if e.refusals == 0 && e.refusal != "" {
		e.refusal = ""
		if p.queue.isEmpty() {
			p.retryUnsettled(2 * batchSize) // What has cured this one may have cured others.
		}
	}
	e.previous, e.withheld = w.claim.sorted(), w.withheld.sorted()
	e.attempts++
	if w.repairs {
		p.repairs[w.name].times = append(p.repairs[w.name].times, now)
		p.requests.Repairs++
	}
	p.Log.Infof("Published %s: %s", w.name, w.describe())
}

func (p *plan) describe() string {
	var parts []string
	if p.repairs {
		parts = append(parts, "repair what somebody deleted")
	}
	if len(p.evicted) > 0 {
		parts = append(parts, "evict the dead owner "+strings.Join(p.evicted, ", "))
	}
	if len(p.adopted) > 0 {
		parts = append(parts, "adopt "+listValues(p.adopted))
	}
	if len(p.added) > 0 {
		parts = append(parts, "add "+listValues(p.added))
	}
	if len(p.removed) > 0 {
		parts = append(parts, "remove "+listValues(p.removed))
	}
	if len(parts) == 0 {
		return "update the ownership record"
	}
	return strings.Join(parts, "; ")
}

func listValues(set values) string {
	const most = 10
	var texts []string
	for _, value := range set.sorted()[:min(len(set), most)] {
		texts = append(texts, value.String())
	}
	if len(set) > most {
		texts = append(texts, fmt.Sprintf("and %d more", len(set)-most))
	}
	return strings.Join(texts, ", ")
}
