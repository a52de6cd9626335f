package publish

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// batchSize is how many names share an update. Each update costs the primary a disk write.
const batchSize = 50

type pendingWrite struct {
	name string
	plan
}

func (e *entry) mayWrite() bool { return e.refusals < 2 && e.attempts <= maxConflicts }

// writeNames leaves the names dirty, so that the next step checks what came of it.
// A name that has failed goes alone, so that it cannot hold up others.
func (p *Publisher) writeNames(ctx context.Context, writes []pendingWrite, now time.Time) error {
	var together []pendingWrite
	var alone [][]pendingWrite
	for _, w := range writes {
		if e := p.entries[w.name]; e.refusal != "" || e.attempts > 1 {
			alone = append(alone, []pendingWrite{w})
		} else {
			together = append(together, w)
		}
	}
	var conflict error
	for _, batch := range append(slices.Collect(slices.Chunk(together, batchSize)), alone...) {
		if time.Since(now) > p.Heartbeat/2 && batch[0].name != writes[0].name {
			break
		}
		err := p.writeBatch(ctx, batch, now)
		if errors.Is(err, ErrConflict) {
			conflict = err
		} else if err != nil {
			return err
		}
	}
	return conflict
}

// writeBatch halves a batch that is refused, until it has the names that are the cause.
func (p *Publisher) writeBatch(ctx context.Context, batch []pendingWrite, now time.Time) error {
	updates := make([]Update, len(batch))
	for i, w := range batch {
		updates[i] = w.Update
	}
	err := p.write(ctx, merge(updates...))
	refused := errors.Is(err, ErrRefused)
	if refused && len(batch) > 1 {
		if err := p.writeBatch(ctx, batch[:len(batch)/2], now); err != nil {
			return err
		}
		return p.writeBatch(ctx, batch[len(batch)/2:], now)
	}
	for _, w := range batch {
		p.noteWrite(w, err, now)
	}
	if refused {
		return nil
	}
	return err
}

func (p *Publisher) noteWrite(w pendingWrite, err error, now time.Time) {
	e := p.entries[w.name]
	switch {
	case err == nil:
		if e.refusals == 0 {
			e.refusal = ""
		}
		e.previous = w.claim
		e.attempts++
		if w.repairs {
			p.repairs[w.name].times = append(p.repairs[w.name].times, now)
			p.requests.Repairs++
		}
		p.Log.Infof("Published %s: %s", w.name, w.describe())
	case errors.Is(err, ErrConflict):
		e.attempts++
	case errors.Is(err, ErrRefused):
		if e.refusals == 0 {
			e.refusal = fmt.Sprintf("%v (with %d values of ours)", err, len(w.claim))
		}
		e.refusals++
	default:
		e.previous = e.previous.intersect(w.claim) // It may have been applied.
	}
}

func (p *plan) describe() string {
	var parts []string
	if p.repairs {
		parts = append(parts, "repair what somebody deleted")
	}
	if len(p.evicted) > 0 {
		parts = append(parts, "evict the dead owner "+strings.Join(p.evicted, ", "))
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
