package watch

// queue holds the services that wait for a fetch. Namespaces take turns, so that one
// with thousands does not hold up another's change.
type queue struct {
	byNamespace map[string][]*entry
	turns       []string
}

func (q *queue) isEmpty() bool { return len(q.turns) == 0 }

func (q *queue) push(e *entry) {
	namespace := e.Key.Namespace
	if q.byNamespace == nil {
		q.byNamespace = map[string][]*entry{}
	}
	if q.byNamespace[namespace] == nil {
		q.turns = append(q.turns, namespace)
	}
	q.byNamespace[namespace] = append(q.byNamespace[namespace], e)
}

// peek returns the next service, or nil. It drops those that no longer belong in a queue of the kind.
func (q *queue) peek(kind queueKind) *entry {
	for ; len(q.turns) > 0; q.turns = q.turns[1:] {
		namespace := q.turns[0]
		for waiting := q.byNamespace[namespace]; len(waiting) > 0; waiting = waiting[1:] {
			if e := waiting[0]; e.queue == kind && e.behind() {
				q.byNamespace[namespace] = waiting
				return e
			} else if e.queue == kind {
				e.queue = unqueued
			}
		}
		delete(q.byNamespace, namespace)
	}
	return nil
}

// take is for the service that peek has returned.
func (q *queue) take(e *entry) {
	e.queue = unqueued
	q.turns = append(q.turns[1:], q.turns[0])
}
