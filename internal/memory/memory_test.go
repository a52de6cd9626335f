package memory

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

type errorLog struct {
	registry.Logger
	lines []string
}

func (l *errorLog) Errorf(format string, args ...any) {
	l.lines = append(l.lines, fmt.Sprintf(format, args...))
}

func TestTheSharesLeaveTheRuntimeRoom(t *testing.T) {
	const spare = goRuntime / 8
	sum := -shares[Virtual] / 2
	for _, share := range shares {
		sum += share
	}
	if sum+spare > goRuntime {
		t.Errorf("the shares of the heap add up to %d of %d", sum, goRuntime)
	}
}

func TestTheLimitIsANumberOfMiB(t *testing.T) {
	if limit, err := readLimit(" 512\r\n"); limit != 512<<20 || err != nil {
		t.Errorf("got %d, %v", limit, err)
	}
	for _, setting := range []string{"1GiB", "-1", "0", "63", "99999999999999999"} {
		if _, err := readLimit(setting); err == nil || !strings.Contains(err.Error(), Variable) {
			t.Errorf("%q: got %v, want an error that names the variable", setting, err)
		}
	}
}

func TestATenantExhaustsOnlyItsOwnPart(t *testing.T) {
	a := Open(Records, 9000, nil)
	defer a.Close()
	taken := 0
	for a.TakeFor("greedy", 10) {
		taken += 10
	}
	if taken != 8000 || !a.TakeFor("modest", 800) {
		t.Fatalf("one tenant took %d, and left another room for %d", taken, a.RoomFor("modest"))
	}
	if !a.TakeFor("greedy", 0) || !a.TakeFor("greedy", -8000) || a.RoomFor("greedy") < 7000 {
		t.Errorf("a tenant cannot stay as it is, or shrink and grow again")
	}
}

func TestARefusalIsLoggedOnceAndReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := &errorLog{}
		a := Open(Publish, 3<<19, log)
		defer a.Close()
		before := Report()[0].Refusals
		if !a.Take(1<<20) || a.Take(1<<20) {
			t.Fatal("1.5 MiB must hold one MiB, and not two")
		}
		_, _ = a.Refuse("%s is dropped", "this"), a.Refuse("that is dropped")
		const line = "Out of memory for publish (1.5 MiB): this is dropped. To fix: raise the job's variable memory, or COREDNS_MEMORY without the job"
		if len(log.lines) != 1 || log.lines[0] != line {
			t.Errorf("logged %q", log.lines)
		}
		if got, want := Report()[0], (Usage{Publish, 3 << 19, 1 << 20, before + 2, true}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		time.Sleep(exhaustedFor)
		if Report()[0].Exhausted {
			t.Error("an old refusal still counts")
		}
		if a.SetLeavingOut(true); !Report()[0].Exhausted {
			t.Error("what is left out does not count")
		}
	})
}

func TestBulkWorkWaitsForTheCollectorOnlyPastTheLimit(t *testing.T) {
	forced := func(limit int64) uint32 {
		defer debug.SetMemoryLimit(debug.SetMemoryLimit(limit))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		synctest.Test(t, func(*testing.T) {
			nextPace.Store(0)
			Pace()
			Pace()
		})
		runtime.ReadMemStats(&after)
		return after.NumForcedGC - before.NumForcedGC
	}
	if within, past := forced(1<<40), forced(1<<10); within != 0 || past != 1 {
		t.Errorf("%d collections within the limit and %d past it, want 0 and 1", within, past)
	}
}
