package watch

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
)

var seeds = flag.Uint64("seeds", 20, "how many random stories the model test tells")

// chaos changes services and breaks things at random. A seed fixes its steps, but
// not the watcher's jitter, so a failure prints the steps and may need -count to recur.
type chaos struct {
	*world
	random *rand.Rand
	// past holds earlier states of the present history, the oldest first.
	past []nomadtest.Snapshot
	// hidden is set once a change may have been lost with no trace but in a resync.
	hidden bool
}

func pick[T any](c *chaos, choices ...T) T { return choices[c.random.IntN(len(choices))] }

func (c *chaos) changeService() {
	name := pick(c, "default", "default", "prod", "late") + "/" + pick(c, "web", "db", "api", "cache", "a/b")
	count, tags := c.random.IntN(4), pick(c, nil, nil, []string{"v2"})
	c.past = append(c.past, c.Snapshot())
	if held := c.Services()[parseKey(name)]; c.patchesAll && len(held) > 0 && count > 0 {
		c.Infof("step: one instance of %s changes", name)
		c.edit(name, pick(c, addOne, addOne, removeOne, moveOne))
		return
	}
	c.Infof("step: %s gets %d instances, tagged %q", name, count, tags)
	c.set(name, count, tags...)
}

func (c *chaos) breakSomething() {
	agent := pick(c, c.agents...)
	path := pick(c, "/", "/v1/services", "/v1/service/", "/v1/service/web", "/v1/event/", "/v1/job/")
	reply := pick(c, nomadtest.Throttle, nomadtest.Hang, nomadtest.CutOff, nomadtest.Oversize, nomadtest.Body("[{"),
		nomadtest.Fail(http.StatusInternalServerError, "rpc error: EOF"))
	mode := pick(c, nomadtest.StreamLosesEvents, nomadtest.StreamMislabels, nomadtest.StreamRefuses, nomadtest.StreamRefusesSilently)
	token := pick(c, readsDefault, bareIdentity, nomadtest.Token{}, nomadtest.Token{Identity: true, ReadJob: []string{"prod"}})
	type step struct {
		name string
		do   func()
	}
	chosen := pick(c,
		step{"down", func() { agent.SetDown(true) }},
		step{"stopping", func() { agent.SetStopping(true) }},
		step{"silent", agent.Silence},
		step{"bad replies under " + path, func() { agent.Intercept(nomadtest.Under(path, reply)) }},
		step{"late replies", func() { c.delayReplies(pick(c, "list", "service"), 700*time.Millisecond) }},
		step{"lagging", func() { agent.Lag(pick(c, c.past...), pick(c, true, false)) }},
		step{"no leader", func() { c.SetLeader(false) }},
		step{"streams end", c.EndStreams},
		step{fmt.Sprint("stream mode ", mode), func() {
			c.SetStream(mode)
			c.hidden = c.hidden || mode == nomadtest.StreamLosesEvents
			// Until its next read, a patched service may lack just the change that was lost.
			c.change(func() { c.altersServices = c.hidden && c.patchesAll })
		}},
		step{fmt.Sprint("token ", token), func() { c.setToken(token) }},
		step{"token revoked", func() { c.RevokeToken(secret) }},
		step{"restore", c.restore},
	)
	c.Infof("step: %s: %s", agent.URL, chosen.name)
	chosen.do()
}

func (c *chaos) restore() {
	// The first state is the empty one, which would take the steady services away.
	c.past = c.past[:2+c.random.IntN(len(c.past)-1)]
	for _, agent := range c.agents {
		agent.CatchUp()
	}
	c.change(func() { c.Restore(c.past[len(c.past)-1]) })
}

func (c *chaos) healAll() {
	c.Infof("step: all is well")
	for _, agent := range c.agents {
		c.heal(agent)
	}
	c.SetLeader(true)
	c.SetStream(nomadtest.StreamWorks)
	c.setToken(readsAll)
}

// setToken lets the requests under way end first. A policy that changed and changed
// back between three of them could not be detected by any reader.
func (c *chaos) setToken(token nomadtest.Token) {
	synctest.Wait()
	c.SetToken(secret, token)
}

func TestRandomChangesAndFaultsEndInTheTruth(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			story(t, func(w *world) {
				w.patchesAll = seed%2 == 1
				w.addAgent()
				w.set("default/steady", 2)
				w.set("quiet/steady", 1)
				w.SetToken(secret, readsAll)
				w.forbidFalseAbsence("quiet/steady")
				c := &chaos{world: w, random: rand.New(rand.NewPCG(seed, 0))}
				c.past = []nomadtest.Snapshot{nomadtest.EmptySnapshot(), w.Snapshot()}
				w.start()
				for range 60 {
					pick(c, c.changeService, c.changeService, c.changeService, c.breakSomething, c.breakSomething, c.healAll)()
					if pause := pick(c, 0, 0, 0, 1, 30, 300, 1000, 5000, 30000); pause > 0 {
						time.Sleep(time.Duration(pause) * time.Millisecond)
					}
				}
				c.healAll()
				if w.pass(2 * time.Minute); c.hidden {
					w.pass(10 * time.Minute)
				}
				w.expect(w.current)
				w.within(accessPeriod*3/2, w.covers("late", true))
				w.within(time.Second, w.current)
			})
		})
	}
}
