package health

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const moment = 100 * time.Millisecond

func TestVerdictFollowsChecksWithinAnInterval(t *testing.T) {
	story(t, 50, func(t *testing.T, w *world) {
		a := web("a")
		w.set("a", pending, passing)
		w.register("web", a)
		w.after(time.Minute, a, "withheld")
		w.set("a", passing, passing)
		w.after(interval+moment, a, "withheld served")
		w.set("a", passing, failing)
		w.after(interval+moment, a, "withheld served withheld")
		w.wantReason(a, reasonFailing)
		w.after(time.Minute, a, "withheld served withheld")
		w.edit(func() {
			if len(w.reported) != 3 { // pending, served, failing
				t.Errorf("Changed got %v, want one key for each change", w.reported)
			}
		})
	})
}

func TestColdStartWithholdsNothingForWantOfAResult(t *testing.T) {
	story(t, 50, func(_ *testing.T, w *world) {
		w.set("good", passing)
		w.set("bad", failing)
		w.load(web("good"), web("bad"), web("bare"))
		w.after(moment, web("bad"), "served withheld")
		w.after(time.Hour, web("good"), "served")
		w.after(0, web("bare"), "served")
	})
}

func TestNewInstanceNeverAppearsAndThenVanishes(t *testing.T) {
	for name, tc := range map[string]struct {
		checksAfter time.Duration
		declared    bool
	}{
		"checks created just after the registration": {checksAfter: 500 * time.Millisecond},
		"checks created after a volume is mounted":   {checksAfter: 40 * time.Second, declared: true},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, 50, func(_ *testing.T, w *world) {
				if tc.declared {
					w.declare("a", block("a", "group-g", "web", "http", "1"))
				}
				w.register("web", web("a"))
				time.Sleep(tc.checksAfter)
				w.set("a", pending)
				w.after(time.Minute, web("a"), "withheld")
			})
		})
	}
}

func TestNewInstanceWithoutChecksIsServedOnceThatIsSettled(t *testing.T) {
	story(t, 50, func(_ *testing.T, w *world) {
		w.declare("a", block("a", "group-g", "web", "http"))
		w.declare("stuck", block("stuck", "group-g", "web", "http", "1"))
		w.register("web", web("a"), web("unreadable"), web("stuck"))
		w.after(2*moment, web("a"), "withheld served")
		w.after(0, web("unreadable"), "withheld")
		w.after(shortSettle, web("unreadable"), "withheld served")
		w.after(maxCheckWait-2*shortSettle, web("stuck"), "withheld")
		w.after(2*shortSettle, web("stuck"), "withheld served")
		w.wantLookups(3)
	})
}

func TestFailingInstanceDoesNotAppearWhileItStops(t *testing.T) {
	story(t, 50, func(_ *testing.T, w *world) {
		w.set("a", failing)
		w.register("web", web("a"))
		time.Sleep(interval - moment)
		w.set("a")
		w.after(interval, web("a"), "withheld")
		// It did not stop after all: an update took its check away.
		w.after(longSettle, web("a"), "withheld served")
	})
}

func TestJobTellsAStopFromAnUpdateThatRemovesTheCheck(t *testing.T) {
	story(t, 50, func(_ *testing.T, w *world) {
		regs := w.fleet("a", 2, failing)
		stopping, updated := regs[0], regs[1]
		w.register("web", regs...)
		time.Sleep(time.Minute)
		w.declare(stopping.Alloc, block(stopping.Alloc, group, "web", "http", "1"))
		w.declare(updated.Alloc, block(updated.Alloc, group, "web", "http"))
		w.fleet("a", 2)
		w.after(interval+3*moment, updated, "withheld served")
		w.after(maxCheckWait-2*interval, stopping, "withheld")
	})
}

func TestRestartedInstanceWaitsForItsCheckToRunAgain(t *testing.T) {
	for name, tc := range map[string]struct {
		skew  time.Duration
		rerun string
		wait  time.Duration
		want  string
	}{
		"it passes":                  {rerun: "success", wait: interval, want: "served withheld served"},
		"it passes on a slow clock":  {skew: -time.Hour, rerun: "success", wait: interval, want: "served withheld served"},
		"it fails":                   {rerun: "failure", wait: time.Hour, want: "served withheld"},
		"it does not run for a time": {wait: maxRerunWait, want: "served withheld served"},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, 50, func(_ *testing.T, w *world) {
				run := func(status string) {
					w.set("a", registry.Check{Service: "web", Status: status, Timestamp: time.Now().Add(tc.skew).Unix()})
				}
				a := web("a")
				run("success")
				w.load(a)
				time.Sleep(3 * time.Second)
				a.Created++
				w.register("web", a)
				w.after(12*time.Second, a, "served withheld")
				if tc.rerun != "" {
					run(tc.rerun)
				}
				w.after(tc.wait, a, tc.want)
			})
		})
	}
}

func TestResultAskedForBeforeARegistrationDoesNotAdmitIt(t *testing.T) {
	story(t, 50, func(_ *testing.T, w *world) {
		a := web("a")
		w.set("a", passing)
		w.edit(func() { w.delay["a"] = time.Second })
		w.load(a)
		time.Sleep(moment)
		w.set("a", failing)
		a.Created++
		w.register("web", a)
		w.after(time.Minute, a, "served withheld")
	})
}

func TestServedInstanceSurvivesChangesAroundIt(t *testing.T) {
	story(t, 50, func(_ *testing.T, w *world) {
		a, neighbour := web("a"), registration("a", "group-g", "admin", "http")
		w.set("a", passing)
		w.load(a)
		time.Sleep(time.Second)
		a.Tags = []string{"promoted"}
		w.register("web", a)
		w.set("a", passing, result("admin", "pending"))
		w.register("admin", neighbour)
		w.after(time.Minute, a, "served")
		w.after(0, neighbour, "withheld")
	})
}

func TestIgnoreTagExemptsAnInstanceAndSavesItsPolls(t *testing.T) {
	story(t, 50, func(t *testing.T, w *world) {
		plain, tagged := web("a"), web("a")
		tagged.Tags = []string{"x", "DNS.health = Ignore"}
		w.set("a", failing)
		w.register("web", tagged)
		w.after(time.Minute, plain, "served")
		if stats := w.Stats(); stats != (Stats{}) {
			t.Errorf("stats %+v, want no poll", stats)
		}
		w.register("web", plain)
		w.after(moment, plain, "served withheld")
		w.register("web", tagged)
		w.after(0, plain, "served withheld served")
		w.set("a", passing)
		w.register("web", plain)
		w.after(time.Minute, plain, "served withheld served")
	})
}

func TestAFailureThatCannotBeReadAgainBecomesADoubtAfterFiveMinutes(t *testing.T) {
	for name, tc := range map[string]struct {
		fault  func(w *world, alloc string, on bool)
		logged string
	}{
		"permission missing": {logged: "Cannot read the checks", fault: func(w *world, alloc string, on bool) {
			w.errs[alloc] = map[bool]error{true: errors.New("403")}[on]
		}},
		"node frozen": {logged: "No check results", fault: func(w *world, alloc string, on bool) { w.frozen[alloc] = on }},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, 50, func(t *testing.T, w *world) {
				regs := append(w.fleet("bad", 2, failing), web("good"), web("late"))
				w.set("good", passing)
				w.set("late", failing)
				for i := range regs {
					regs[i].Node = "shared"
				}
				fault := func(on bool) {
					for _, reg := range regs {
						w.edit(func() { tc.fault(w, reg.Alloc, on) })
					}
				}
				w.load(regs[:3]...)
				time.Sleep(time.Second)
				fault(true)
				w.register("web", regs...)
				w.after(requestTimeout+moment, web("late"), "withheld served")
				w.after(keepResult-interval, regs[0], "served withheld")
				w.wantDoubt(regs[0], "")
				time.Sleep(2 * interval)
				w.wantDoubt(regs[0], reasonUnread)
				w.after(time.Hour, regs[1], "served withheld")
				w.wantDoubt(regs[1], reasonUnread)
				if stats := w.Stats(); stats.Failures == 0 || stats.Unreadable != len(regs) || stats.OldestResult < keepResult {
					t.Errorf("stats %+v do not show the fault", stats)
				}
				fault(false)
				w.after(maxErrorWait+moment, regs[0], "served withheld")
				w.wantDoubt(regs[0], "")
				w.after(0, web("good"), "served")
				if stats := w.Stats(); stats.Unreadable != 0 {
					t.Errorf("stats %+v still show the fault", stats)
				}
				w.wantLogged(tc.logged, 1)
				w.wantLogged("Raise INTERVAL", 0)
			})
		})
	}
}

func TestVerdictsSurviveAReload(t *testing.T) {
	story(t, 50, func(t *testing.T, old *world) {
		old.set("good", passing)
		old.set("bad", failing)
		old.load(web("good"), web("bad"))
		time.Sleep(time.Second)
		old.register("web", web("good"), web("bad"), web("new"))

		w := newWorld(t, Options{Rate: 50}, old.Monitor)
		w.set("good", passing)
		w.set("new", pending)
		w.edit(func() { w.errs["bad"] = errors.New("500") })
		w.load(web("good"), web("bad"), web("new"))
		w.after(time.Minute, web("good"), "served")
		w.after(0, web("new"), "withheld")
		w.after(0, web("bad"), "withheld")
		w.after(keepResult, web("bad"), "withheld")
		w.wantDoubt(web("bad"), reasonUnread)
	})
}

func TestReasonNamesTheCheckWithinALimit(t *testing.T) {
	story(t, 50, func(_ *testing.T, w *world) {
		waiting, broken := pending, failing
		waiting.Name, broken.Name = "warm", "x"+strings.Repeat("é", registry.MaxCheckName)
		w.set("a", waiting, passing)
		w.set("b", waiting, broken)
		w.load(web("a"), web("b"))
		time.Sleep(moment)
		w.wantReason(web("a"), "a check is pending: warm")
		w.wantReason(web("b"), "a check is failing: x"+strings.Repeat("é", registry.MaxCheckName/2-1))
	})
}

func TestUnknownAllocationIsWithheldOnlyOnTheLeadersWord(t *testing.T) {
	story(t, 50, func(_ *testing.T, w *world) {
		w.edit(func() {
			w.errs["orphan"], w.errs["late"], w.errs["alive"] = registry.ErrUnknownAllocation, registry.ErrUnknownAllocation, registry.ErrUnknownAllocation
			w.ended["orphan"], w.ended["late"] = true, true
		})
		w.load(web("orphan"))
		w.register("web", web("orphan"), web("late"))
		w.after(3*moment, web("orphan"), "served withheld")
		w.wantReason(web("orphan"), reasonEnded)
		time.Sleep(time.Hour)
		w.wantLookups(2)
		w.wantLogged("Cannot read", 0)

		w.register("web", web("orphan"), web("late"), web("alive"))
		w.edit(func() { w.errs["orphan"] = errors.New("500") })
		w.after(3*moment, web("alive"), "withheld served")
		w.after(time.Hour, web("alive"), "withheld served")
		w.after(0, web("orphan"), "served withheld")
		w.after(0, web("late"), "withheld")

		w.edit(func() { clear(w.errs) }) // Nomad is restored from a snapshot.
		w.set("late", passing)
		w.after(rareInterval+moment, web("late"), "withheld served")
	})
}
