package watch

import (
	"net/http"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
)

func everywhere(handler http.Handler) func(w *world) {
	return func(w *world) { w.agent.Intercept(nomadtest.Under("/", handler)) }
}

// agentFaults are the ways in which one agent fails while the cluster is well.
var agentFaults = map[string]struct {
	begin   func(w *world)
	problem string
}{
	"connections refused":          {func(w *world) { w.agent.SetDown(true) }, "Nomad is unreachable"},
	"stopping, and says 200 []":    {func(w *world) { w.agent.SetStopping(true) }, "Nomad's agent is stopping"},
	"frozen":                       {func(w *world) { everywhere(nomadtest.Hang)(w); w.agent.Silence() }, "Nomad does not reply"},
	"429":                          {everywhere(nomadtest.Throttle), "Nomad limits connections"},
	"500":                          {everywhere(nomadtest.Fail(500, "rpc error: EOF")), "Nomad reports an error"},
	"an error that has the token":  {everywhere(nomadtest.Fail(502, "bad header "+secret)), "Nomad reports an error"},
	"the Task API without servers": {everywhere(nomadtest.Fail(500, "Server error authenticating request")), "Nomad's agent cannot verify the token"},
	"404":                          {everywhere(http.NotFoundHandler()), "Nomad has no services API"},
	"replies cut off":              {everywhere(nomadtest.CutOff), "Nomad is unreachable"},
	"replies that are not JSON":    {everywhere(nomadtest.Body("<html>")), "Nomad's reply is malformed"},
	"replies that are null":        {everywhere(nomadtest.Body("null")), "Nomad's reply is malformed"},
	"replies above the size limit": {everywhere(nomadtest.Oversize), "Nomad's reply is too large"},
}

func (w *world) heal(agent *nomadtest.Agent) {
	agent.SetDown(false)
	agent.SetStopping(false)
	agent.Intercept(nil)
	agent.CatchUp()
}

func TestOutageKeepsTheDataAndIsLoggedOnce(t *testing.T) {
	for name, fault := range agentFaults {
		t.Run(name, func(t *testing.T) {
			running(t, func(w *world) {
				fault.begin(w)
				w.within(30*time.Second, w.troubled(fault.problem))
				w.set("default/web", 5)
				w.pass(time.Minute)
				w.expectCost("all", 90, func() { w.pass(time.Minute) })
				if age := w.status.Age(); age < 2*time.Minute || age > 3*time.Minute {
					w.t.Errorf("the age is %v, want that of the outage", age)
				}

				w.heal(w.agent)
				w.within(11*time.Second, w.current) // A request that hangs takes 6.5 s of these.
				w.pass(5 * time.Second)
				w.expectEvents("default/db")
				w.expectLog("Loaded", fault.problem, "Following Nomad again")
			})
		})
	}
}

func TestOutageAtTheStartLoadsNothing(t *testing.T) {
	for name, fault := range agentFaults {
		t.Run(name, func(t *testing.T) {
			story(t, func(w *world) {
				fault.begin(w)
				w.start()
				w.pass(time.Minute)
				w.expect(w.notLoaded)
				w.heal(w.agent)
				w.within(11*time.Second, w.current)
				w.expectLog("ERROR "+fault.problem, "Loaded", "Following Nomad again")
			})
		})
	}
}

func TestFailingAgentIsLeftForTheNext(t *testing.T) {
	for name, fault := range agentFaults {
		t.Run(name, func(t *testing.T) {
			story(t, func(w *world) {
				w.addAgent().SetDown(true)
				w.addAgent()
				w.startAndSettle()
				fault.begin(w)
				w.set("default/web", 5)
				w.within(30*time.Second, w.current)
				w.pass(time.Minute)
				w.agent.SetDown(true)
				w.pass(time.Minute)
				w.expectEvents("default/db")
			})
		})
	}
}

func TestAnswersAreCurrentWithinFiveSecondsOfALongOutage(t *testing.T) {
	story(t, func(w *world) {
		w.Fill(200, 1)
		w.startAndSettle()
		w.agent.SetDown(true)
		w.set("default/svc-7", 1, "a", "b")
		w.pass(time.Hour)
		w.agent.SetDown(false)
		w.within(5*time.Second, w.current)
	})
}

func TestOutageInWhichNothingChangedCostsNoResync(t *testing.T) {
	story(t, func(w *world) {
		w.Fill(20, 1)
		w.startAndSettle()
		w.expectCost("service", 2, func() {
			w.agent.SetDown(true)
			w.pass(time.Minute)
			w.agent.SetDown(false)
			w.pass(time.Minute)
		})
		w.expect(w.current)
	})
}

func TestSilentConnectionsAreReplacedWithin45Seconds(t *testing.T) {
	for name, token := range map[string]nomadtest.Token{"watching all": readsAll, "watching by name": bareIdentity} {
		t.Run(name, func(t *testing.T) {
			story(t, func(w *world) {
				w.SetToken(secret, token)
				w.startAndSettle()
				w.agent.Silence()
				w.set("default/web", 5)
				w.within(45*time.Second, w.current)
			})
		})
	}
}

func TestSilenceIsDatedFromTheLastReplyThoughAnErrorCameFirst(t *testing.T) {
	running(t, func(w *world) {
		w.pass(10 * time.Second)
		w.agent.SetDown(true)
		w.within(time.Second, w.troubled("Nomad is unreachable"))
		if age := w.status.Age(); age > time.Second {
			w.t.Errorf("after an error the age is %v, want it to count from the error", age)
		}
		everywhere(nomadtest.Hang)(w)
		w.agent.SetDown(false)
		w.within(7*time.Second, w.troubled("Nomad does not reply"))
		if age := w.status.Age(); age < 21*time.Second {
			w.t.Errorf("after silence the age is %v, want it to count from the last reply", age)
		}
	})
}

func TestNoLeaderIsAnOutage(t *testing.T) {
	running(t, func(w *world) {
		w.SetLeader(false)
		// The blocked query first times out with the KnownLeader of when it began.
		w.within(50*time.Second, w.troubled("Nomad has no leader"))
		w.pass(10 * time.Minute)
		w.SetLeader(true)
		w.within(5*time.Second, w.current)
		w.expectLog("Loaded", "Nomad has no leader", "Following Nomad again")
	})
}

func TestStartWithoutALeaderServesWhatAServerHas(t *testing.T) {
	story(t, func(w *world) {
		w.SetLeader(false)
		w.start()
		w.within(6*time.Second, w.has("default/web", 2))
		w.expect(w.troubled("Nomad has no leader"))
		w.SetLeader(true)
		w.within(5*time.Second, w.current)
		w.expectLog("Nomad has no leader", "Loaded 3 services", "Following Nomad again")
	})
}

func TestStartWithoutALeaderDoesNotBelieveAnEmptyServer(t *testing.T) {
	story(t, func(w *world) {
		w.SetLeader(false)
		w.agent.Lag(nomadtest.EmptySnapshot(), false)
		w.start()
		w.pass(time.Minute)
		w.expect(w.notLoaded)
	})
}
