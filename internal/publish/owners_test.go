package publish_test

import (
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/publish/publishtest"
)

func TestDeadOwnerLeavesSharedNamesAndThenAll(t *testing.T) {
	story(t, func(w *world) {
		w.start("east").want("www 10.0.0.1")
		west := w.start("west").want("www 10.1.0.1", "_sip._udp 10.1.0.2")
		west.crash()
		time.Sleep(expire - time.Second)
		w.expect(www, publish.A, "10.0.0.1", "10.1.0.1")
		time.Sleep(2 * beat)
		w.expect(www, publish.A, "10.0.0.1")

		time.Sleep(23 * time.Hour)
		w.expect("10-1-0-2.nomad-addr."+origin, publish.A, "10.1.0.2")
		time.Sleep(time.Hour)
		for _, name := range []string{"_sip._udp.", "10-1-0-2.nomad-addr.", "_sip._udp._name._nomad.", "west._owner._nomad."} {
			w.expect(name+origin, publishtest.ANY)
		}
	})
}

func TestOwnerThatKeepsBeingCutOffKeepsReturning(t *testing.T) {
	story(t, func(w *world) {
		w.start("east").want("www 10.0.0.1")
		west := w.start("west").want("www 10.1.0.1")
		for range 4 {
			west.down.Store(true)
			time.Sleep(expire + 2*beat)
			w.expect(www, publish.A, "10.0.0.1")
			west.down.Store(false)
			time.Sleep(20 * time.Second)
			w.expect(www, publish.A, "10.0.0.1", "10.1.0.1")
		}
	})
}

func TestOutageOfThePrimaryRemovesNothing(t *testing.T) {
	for name, fault := range map[string]func(*member, bool){
		"down":      func(m *member, on bool) { m.down.Store(on) },
		"read-only": func(m *member, on bool) { m.readOnly.Store(on) },
	} {
		t.Run(name, func(t *testing.T) {
			story(t, func(w *world) {
				east, west := w.start("east").want("www 10.0.0.1"), w.start("west").want("www 10.1.0.1")
				fault(east, true)
				fault(west, true)
				time.Sleep(25 * time.Hour)
				fault(east, false)
				time.Sleep(expire / 2)
				fault(west, false)
				time.Sleep(2 * expire)
				w.expectNoRemovals()
				if errors := east.logged("Cannot publish in"); errors != 1 {
					w.Errorf("logged %d errors", errors)
				}
			})
		})
	}
}

// To a process that was suspended, the clock seems to jump.
func TestJumpOfOurClockRemovesNothing(t *testing.T) {
	story(t, func(w *world) {
		jump := make(chan time.Duration, 1)
		w.start("east", func(m *member, _ *publish.Options) {
			m.around = func(request func() error) error {
				select {
				case by := <-jump:
					time.Sleep(by)
				default:
				}
				return request()
			}
		}).want("www 10.0.0.1")
		w.start("west").want("www 10.1.0.1").crash()
		jump <- 48 * time.Hour
		time.Sleep(48*time.Hour + expire/2)
		w.expectNoRemovals()
	})
}

func TestOwnerWithASlowerBeatIsNotDead(t *testing.T) {
	story(t, func(w *world) {
		w.start("east").want("www 10.0.0.1")
		w.start("west", func(_ *member, o *publish.Options) { o.Heartbeat, o.Expire = time.Hour, 5*time.Hour }).want("www 10.1.0.1")
		time.Sleep(6 * time.Hour)
		w.expectNoRemovals()
	})
}

func TestValueOfTwoOwnersStaysUntilBothLeave(t *testing.T) {
	story(t, func(w *world) {
		east, west := w.start("east").want("www 10.0.0.1"), w.start("west").want("www 10.0.0.1")
		east.want()
		w.expectNoRemovals()
		west.want()
		w.expect(www, publishtest.ANY)
		w.expect("www._name._nomad."+origin, publishtest.ANY)
	})
}

func TestUnhealthyInstancesLeaveOnlyWhileAnotherRemains(t *testing.T) {
	story(t, func(w *world) {
		east, west := w.start("east").want("www 10.0.0.1"), w.start("west").want("www 10.1.0.1", "www 2001:db8::1")
		west.want("www 10.1.0.1!", "www 2001:db8::1!")
		w.expect(www, publish.A, "10.0.0.1")
		w.expect(www, publish.AAAA, "2001:db8::1")
		east.want("www 10.0.0.1!")
		time.Sleep(5 * beat)
		w.expect(www, publish.A, "10.0.0.1")

		east.crash()
		time.Sleep(expire + 2*beat)
		w.expect(www, publish.A, "10.1.0.1")
	})
}

func TestStandbyTakesOver(t *testing.T) {
	for name, row := range map[string]struct {
		fault func(writer *member)
		wait  time.Duration
	}{
		"after three missed beats":     {(*member).crash, 4 * beat},
		"at once from one that stops":  {func(m *member) { m.stop() }, 0},
		"from one that has lost Nomad": {func(m *member) { m.tell(stale(listing("www 10.0.0.1"))) }, 0},
		"from one that is no hub now":  {func(m *member) { m.ineligible.Store(true); m.want("www 10.0.0.2") }, 0},
		"from one that cannot write":   {func(m *member) { m.readOnly.Store(true) }, 4 * beat},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, func(w *world) {
				writer, standby := w.start("east").want("www 10.0.0.1"), w.start("east").want("www 10.0.0.1")
				time.Sleep(time.Hour)
				w.expectStatus(standby, "role=standby")
				w.expectStatus(standby, "published=www.example.test.")
				row.fault(writer)
				w.expectNoRemovals()
				standby.want("www 10.0.0.2")
				if row.wait > 0 {
					time.Sleep(2 * beat)
					w.expect(www, publish.A, "10.0.0.1")
					time.Sleep(row.wait - 2*beat)
				}
				w.expect(www, publish.A, "10.0.0.2")
			})
		})
	}
}

func TestWriteOfADeposedWriterFails(t *testing.T) {
	story(t, func(w *world) {
		hang := make(chan bool, 2)
		writer := w.start("east", func(m *member, _ *publish.Options) {
			m.around = func(request func() error) error {
				if len(hang) > 0 && <-hang {
					time.Sleep(time.Hour)
				}
				return request()
			}
		}).want("www 10.0.0.1")
		w.start("east").want("www 10.0.0.1")
		hang <- false // The read goes through, and the write hangs.
		hang <- true
		writer.want("www 10.0.0.1", "late 10.0.0.9")
		time.Sleep(time.Hour + w.promptly)
		w.expect("late."+origin, publish.A)
		w.expectStatus(writer, "role=standby")
	})
}

func TestReloadsKeepTheLeaseAndTheCountOfSilence(t *testing.T) {
	story(t, func(w *world) {
		east := w.start("east").want("www 10.0.0.1")
		standby := w.start("east").want("www 10.0.0.1")
		w.start("west").want("www 10.1.0.1").crash()
		for range 6 {
			time.Sleep(2 * beat)
			east = w.start("east", func(m *member, _ *publish.Options) { m.predecessor = east }).want("www 10.0.0.1")
		}
		time.Sleep(w.promptly)
		w.expect(www, publish.A, "10.0.0.1")
		w.expectStatus(east, "role=writer")
		if standby.logged("as the writer") > 0 {
			w.Error("the standby took over")
		}
	})
}
