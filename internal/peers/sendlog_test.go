package peers

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
)

func TestPacedNewsWakesTheReadersOnceAGapAndHoldsUpNoChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := newSendLog()
		delay := func(write func()) time.Duration {
			grown, began := log.grown(), time.Now()
			write()
			<-grown
			return time.Since(began)
		}
		report := func() { log.appendPaced(item{}, time.Second) }
		for i, want := range []time.Duration{0, time.Second, time.Second} {
			if got := delay(report); got != want {
				t.Errorf("report %d waited %s, want %s", i, got, want)
			}
		}
		report()
		if got := delay(func() { log.append(&wire.Downstream{}, everyone) }); got != 0 {
			t.Errorf("a change waited %s", got)
		}
	})
}
