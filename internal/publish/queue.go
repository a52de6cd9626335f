package publish

// priority divides a tenant's writes, so that a flood of one kind holds up no other.
type priority uint8

const (
	notQueued priority = iota
	// changing names are ours already, and may hold a dead address.
	changing
	adding
	// failing names were in a write that failed.
	failing
)

type lane struct {
	tenant   string
	priority priority
}

// queue holds the names that wait for a write. Its lanes take turns.
type queue struct {
	lanes map[lane][]string
	turns []lane
}

func (q *queue) push(to lane, name string) {
	if q.lanes == nil {
		q.lanes = map[lane][]string{}
	}
	if q.lanes[to] == nil {
		q.turns = append(q.turns, to)
	}
	q.lanes[to] = append(q.lanes[to], name)
}

// takeTurn offers the names of the next lane until one is declined, which stays.
func (q *queue) takeTurn(take func(priority, string) bool) {
	turn := q.turns[0]
	names := q.lanes[turn]
	for len(names) > 0 && take(turn.priority, names[0]) {
		names = names[1:]
	}
	q.turns = q.turns[1:]
	delete(q.lanes, turn)
	if len(names) > 0 {
		q.lanes[turn], q.turns = names, append(q.turns, turn)
	}
}

func (q *queue) isEmpty() bool { return len(q.turns) == 0 }
