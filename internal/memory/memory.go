// Package memory divides the process's one limit among the parts that grow. Each has a
// fixed share, and refuses past it: waiting for a common pool could deadlock.
package memory

import (
	"fmt"
	"math"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// Variable is the environment variable that holds the limit, in MiB.
const Variable = "COREDNS_MEMORY"

// Part is something that grows. The values are metric labels.
type Part string

// The parts. docs/scale.md says what each holds, and what it does past its share.
const (
	Records     Part = "records"
	Replies     Part = "replies"
	DerivedSets Part = "derived_sets"
	Hostnames   Part = "hostnames"
	Transfers   Part = "transfers"
	Health      Part = "health"
	Peers       Part = "peers"
	Virtual     Part = "virtual"
	Publish     Part = "publish"
	StatusPage  Part = "status_page"
	Connections Part = "connections"
	Forward     Part = "forward"
	Cache       Part = "cache"
)

const (
	// programText is resident whatever the limit. leastLimit leaves as much again.
	programText, leastLimit = 32 << 20, 64 << 20
	// All else is counted in so many units, which are MiB in the shipped job.
	whole = 224
	// goRuntime is GOMEMLIMIT. The rest is for the rules and sockets that the kernel keeps for us.
	goRuntime = 200
)

// shares leave the runtime room for its own tables, for gaps and for garbage. Half of Virtual is in the kernel.
var shares = map[Part]int{
	Records: 80, Replies: 12, DerivedSets: 4, Hostnames: 3, Transfers: 3,
	Health: 12, Peers: 12, Virtual: 34, Publish: 8, StatusPage: 3,
	Connections: 6, Forward: 6, Cache: 6,
}

// unlimited leaves room to add and multiply.
const unlimited = math.MaxInt / 16

// Limit is the memory of the whole process, in bytes. Zero is no limit.
type Limit int

// Share returns the bytes that a part may hold. Without a limit that is more than any
// machine has, so nothing may be allocated in proportion to it.
func (l Limit) Share(part Part) int {
	if l == 0 {
		return unlimited
	}
	return l.unit() * shares[part]
}

func (l Limit) unit() int { return (max(int(l), leastLimit) - programText) / whole }

// ProcessLimit returns what Variable says, or else the limit of our control group, if any.
var ProcessLimit = sync.OnceValues(func() (Limit, error) { return readLimit(os.Getenv(Variable)) })

func readLimit(setting string) (Limit, error) {
	const least = leastLimit >> 20
	if setting = strings.TrimSpace(setting); setting == "" {
		bytes, _ := memlimit.FromCgroup() // 0 if there is none.
		return Limit(min(bytes, unlimited)), nil
	}
	mib, err := strconv.Atoi(setting)
	if err != nil || mib < least || mib > unlimited>>20 {
		return 0, fmt.Errorf("%s is %q: expected a number of MiB, from %d up", Variable, setting, least)
	}
	return Limit(mib << 20), nil
}

// LimitRuntime makes the garbage collector keep within the limit, unless the operator has set GOMEMLIMIT.
func (l Limit) LimitRuntime() {
	if l > 0 && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(int64(l.unit()) * goRuntime)
	}
}
