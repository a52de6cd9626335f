package peers

import (
	"slices"
	"testing"
	"time"
)

func TestAnyPeerCanListAllOthersWithTheirHubs(t *testing.T) {
	running(t, 8, func(w *world) {
		w.within(time.Second, w.isSettled)
		for _, asker := range []*host{w.hosts[0], w.hosts[7]} {
			listed, counted := map[string]Member{}, 0
			for _, hub := range asker.group.Members(w.t.Context()) {
				listed[hub.Hub.Address] = hub.Hub
				counted += hub.Releases["dev"]
				for _, follower := range hub.Followers {
					listed[follower.Address] = follower
					at := slices.IndexFunc(w.hosts, func(h *host) bool { return h.address() == follower.Address })
					if follows := w.hosts[at].group.Status().Hub; follows != hub.Hub.Address {
						w.t.Errorf("%s follows %s, and is listed under %s", follower.Address, follows, hub.Hub.Address)
					}
				}
			}
			for _, h := range w.hosts {
				if want := (Member{h.address(), h.node, "dev", h == asker}); listed[h.address()] != want {
					w.t.Errorf("%s lists %+v, want %+v", asker, listed[h.address()], want)
				}
			}
			if counted != 5 {
				w.t.Errorf("%s counts %d followers, want 5", asker, counted)
			}
		}

		w.hosts[1].kill()
		for _, hub := range w.hosts[0].group.Members(w.t.Context()) {
			if dead := hub.Hub.Address == w.hosts[1].address(); hub.Answered == dead {
				w.t.Errorf("the hub %s has answered: %t", hub.Hub.Address, hub.Answered)
			}
		}
	})
}
