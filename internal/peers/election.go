package peers

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
)

const (
	// standbys is how many peers after the hubs stand ready to replace one that is cut off from Nomad.
	standbys = 8
	// unrankedSpread is over how many places the peers spread that do not know their rank.
	unrankedSpread = 200
	// recoveryTime is longer than the watch's longest back-off. A hub that still fails so long
	// after Nomad answered another peer has a trouble of its own.
	recoveryTime = 5 * time.Second
	// probePeriod is how often a peer that would be a hub tries whether it can reach Nomad.
	probePeriod = 3 * time.Second
	// surplusDelay lets a hub see that it is one too many for more than a moment.
	surplusDelay = time.Second
	// troubleDelay is how long a hub fails where another succeeds, before it steps down.
	// It then stays down for restDelay.
	troubleDelay = 8 * time.Second
	restDelay    = 30 * time.Second
	// stayDelay is how long a peer watches Nomad within its own memory, when a hub's records did not fit.
	stayDelay = 10 * time.Minute
	// rankGap lets at most 50 peers a second turn to Nomad.
	rankGap = 20 * time.Millisecond
	// maxEmptyDelay bounds the rest of the wait, for a peer that has no data and reaches no other.
	maxEmptyDelay = 3 * time.Second
	// A peer that does not know its rank, and finds the hubs crowded, waits queueDelay and a part of queueSpread.
	// Those that the hubs did take learn theirs meanwhile, and become the hubs that are missing.
	queueDelay, queueSpread = 30 * time.Second, 100 * time.Second
)

// position is a peer's place among the registered peers and the hubs that it knows of.
type position struct {
	rank, peers int
	// isGuess is set if the rank is made up, since the peer may be one of many that the sample left out.
	isGuess bool
	// hubs is how many there should be.
	hubs int
	// needed is how many hubs must outrank the peer for it to be none itself.
	needed int
	// above counts the hubs that outrank it: all, those that are not troubled, and those that are current.
	above, workingAbove, currentAbove int
	// anyCurrent is set if any other hub is current, whatever its rank.
	anyCurrent bool
	// roomAbove is set if a hub that outranks it is not full.
	roomAbove bool
}

func (d *directory) position(hubs []*wire.Hub) position {
	ranking, _ := d.rankings()
	p := position{peers: ranking.size(), hubs: d.wantedHubs(ranking.size())}
	rank, _, isRegistered := ranking.find(d.self)
	p.rank, p.needed = rank, p.hubs
	if !isRegistered {
		// Nobody would find it, so it watches Nomad only for want of any hub.
		p.rank, p.needed = p.peers+p.hubs, 1
		if p.isGuess = p.peers >= sampleSize; p.isGuess {
			p.rank += int(hash(d.self) % unrankedSpread)
		}
	}
	for _, h := range hubs {
		if h.GetAddress() == d.self {
			continue
		}
		p.anyCurrent = p.anyCurrent || h.GetState() == wire.Hub_CURRENT
		hubRank, _, isRanked := ranking.find(h.GetAddress())
		if isRegistered && (!isRanked || hubRank > rank) {
			continue
		}
		p.above++
		p.roomAbove = p.roomAbove || !h.GetFull()
		if h.GetState() != wire.Hub_TROUBLED {
			p.workingAbove++
		}
		if h.GetState() == wire.Hub_CURRENT {
			p.currentAbove++
		}
	}
	return p
}

// delay is how long the peer leaves a vacancy to those above it. The logarithm gives each of the next
// few time to be seen as a hub.
func (p position) delay() time.Duration {
	return time.Duration(1.5*math.Log2(1+float64(p.place()))*float64(time.Second)) + p.turn()
}

// turn is when it is the peer's turn, if all act one after another.
func (p position) turn() time.Duration { return time.Duration(p.place()) * rankGap }

// place is 0 for a peer that should be a hub, and counts on from there.
func (p position) place() int { return max(p.rank-p.hubs+1, 0) }

// election decides when the peer starts and stops watching Nomad. It belongs to Run.
type election struct {
	vacancy, reachable, surplus, trouble stopwatch
	probeAt, restUntil                   time.Time
	// stayUntil keeps a peer that could not hold a hub's records from trying that again.
	stayUntil time.Time
	// stretch is the jitter of the delay, from 1 to 1.1.
	stretch float64
	// crowded is set from when the hubs were so until one has served the peer, or none is in reach.
	crowded bool
	// queueFor is its delay while it is queuing.
	queueFor time.Duration
}

// isQueuing reports whether the peer may be one of thousands that wait for room on a hub.
func (e *election) isQueuing(p position) bool { return e.crowded && p.isGuess }

// shouldWatch reports whether a peer that does not watch Nomad should start to.
func (e *election) shouldWatch(p position, canWait bool, reachesNomad func() bool) bool {
	delay := p.delay()
	if e.isQueuing(p) {
		delay = e.queueFor
	} else if !canWait {
		delay = min(delay, maxEmptyDelay+p.turn())
	}
	if !e.vacancy.held(p.workingAbove < p.needed, time.Duration(e.stretch*float64(delay))) {
		e.reachable = stopwatch{}
		return false
	}
	isShort := p.above < p.needed
	switch {
	case isShort && !p.anyCurrent:
		return true // Even with Nomad down, hubs are needed to pass verdicts on.
	case time.Now().Before(e.restUntil), time.Now().Before(e.probeAt):
		return false
	case isShort:
		e.probeAt = time.Now().Add(probePeriod + delay)
		return reachesNomad()
	case p.rank < p.hubs+standbys:
		// The hubs are there but troubled. If the servers are down, more hubs would not help.
		e.probeAt = time.Now().Add(probePeriod)
		return e.reachable.held(reachesNomad(), recoveryTime)
	}
	return false
}

// shouldStop returns why a peer that watches Nomad should cease to, or "".
func (e *election) shouldStop(p position, state wire.Hub_State) string {
	isTroubled := state == wire.Hub_TROUBLED
	// Surplus hubs that waited for others to load would slow that very load.
	above := p.currentAbove
	switch {
	case isTroubled:
		above = p.above
	case state == wire.Hub_LOADING:
		above = p.workingAbove
	}
	if e.surplus.held(above >= p.needed && p.roomAbove && time.Now().After(e.stayUntil), surplusDelay) {
		return "there are enough hubs without it"
	}
	if e.trouble.held(isTroubled && p.anyCurrent, troubleDelay) {
		e.restUntil = time.Now().Add(restDelay)
		return "it cannot follow Nomad, and another hub can"
	}
	return ""
}

// restart forgets what was seen in the last role.
func (e *election) restart() {
	*e = election{restUntil: e.restUntil, stayUntil: e.stayUntil}
	e.stretch, e.queueFor = 1+rand.Float64()/10, queueDelay+rand.N(queueSpread)
}
