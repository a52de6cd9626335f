package health

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

var (
	errServersDown = &registry.NoAnswerError{Err: errors.New("no servers")}
	errNoPath      = &registry.NoAnswerError{Err: errors.New("no path to node"), NoPath: true}
)

func TestANodeIsDoubtedOnlyOnTwoSigns(t *testing.T) {
	for name, tc := range map[string]struct {
		silent bool
		err    error
		// after is 0 for never.
		after time.Duration
	}{
		"its peer is silent, and polls fail":      {silent: true, err: errServersDown, after: interval + moment},
		"the servers long have no path to it":     {err: errNoPath, after: noPathWait + 4*interval + moment},
		"only its peer is silent":                 {silent: true},
		"only the servers are down":               {err: errServersDown},
		"its peer is silent, and we may not poll": {silent: true, err: errors.New("permission denied")},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				hub, follower, a := peerOn(t, "hub"), peerOn(t, "b"), web("a")
				relay(hub, follower)
				hub.set("a", passing)
				hub.load(a)
				follower.load(a)
				hub.Cover(everyNode, map[string]bool{a.Node: tc.silent})
				time.Sleep(time.Second)
				hub.edit(func() { hub.errs["a"] = tc.err })
				if tc.after == 0 {
					follower.after(time.Hour, a, "served")
					return
				}
				time.Sleep(tc.after)
				hub.wantDoubt(a, reasonUnreachable)
				follower.after(time.Hour, a, "served withheld")
				follower.wantDoubt(a, reasonUnreachable)
				hub.edit(func() { clear(hub.errs) })
				follower.after(interval+moment, a, "served withheld served")
			})
		})
	}
}

func TestADoubtAboutANodeOutlastsAChangeOfHubsButNotTheNodesReturn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second, a := peerOn(t, "first"), peerOn(t, "second"), web("a")
		stop := relay(first, second)
		for _, w := range []*world{first, second} {
			w.edit(func() { w.frozen["a"] = true })
			w.load(a)
		}
		first.Cover(everyNode, map[string]bool{a.Node: true})
		second.after(requestTimeout+moment, a, "served withheld")
		stop()
		second.Cover(everyNode, nil)
		second.after(time.Minute, a, "served withheld")

		owner := peerOn(t, "a")
		owner.edit(func() { owner.errs["a"] = errServersDown })
		relay(second, owner)
		owner.load(a)
		second.Cover(nil, nil)
		relay(owner, second)
		second.after(moment, a, "served withheld served")
		owner.after(time.Minute, a, "served")
	})
}

func TestTheInstancesOfADisconnectedNodeAreInDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, a, own := peerOn(t, "own"), web("a"), web("own")
		w.load(a, own)
		w.SetNodes([]registry.Node{{ID: a.Node, Disconnected: true}, {ID: own.Node, Disconnected: true}})
		w.wantDoubt(a, reasonDisconnected)
		w.SetNodes([]registry.Node{{ID: a.Node}})
		w.after(moment, a, "served withheld served")
		w.after(0, own, "served")
	})
}

func TestEveryPeerKnowsWhichCheckFailsAndSinceWhen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		owner, follower, a, began := peerOn(t, "a"), peerOn(t, "b"), web("a"), time.Now()
		relay(owner, follower)
		owner.set("a", registry.Check{Service: "web", Name: "alive", Status: "failure"})
		owner.load(a)
		follower.load(a)
		time.Sleep(time.Hour)
		for _, w := range []*world{owner, follower} {
			if got := w.Withheld(serviceKey("web"), &a); got.Check != "alive" || got.By != a.Node || !got.Since.Equal(began) {
				t.Errorf("got %+v", got)
			}
		}
		owner.set("a", passing)
		time.Sleep(time.Hour)
		if got := owner.Withheld(serviceKey("web"), &a); !got.Since.IsZero() || time.Since(got.ResultAt) > interval {
			t.Errorf("got %+v", got)
		}
	})
}
