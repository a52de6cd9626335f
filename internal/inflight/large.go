package inflight

import (
	"sync/atomic"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
)

// A reply of 64 KiB takes about 500 KiB while it is built. A busy collector halts each goroutine
// that allocates, and the next one then begins, so hundreds would be half built at once.
const maxBuilding, maxWaitingToBuild = 4, 512

var (
	building       = make(chan struct{}, maxBuilding)
	waitingToBuild atomic.Int32
)

// BuildLarge runs what builds and sends a large reply, in its turn. It returns false if too many wait.
func BuildLarge(send func()) bool {
	defer waitingToBuild.Add(-1)
	if waitingToBuild.Add(1) > maxWaitingToBuild {
		return false
	}
	building <- struct{}{}
	defer func() { <-building }()
	memory.Pace()
	send()
	return true
}
