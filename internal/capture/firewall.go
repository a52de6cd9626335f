package capture

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

// ingress is a way by which the tasks' queries come in. A firewall may close any one of them.
type ingress struct {
	link     string
	protocol byte
}

// forgetBlockedAfter is for an ingress by which nothing has come, such as a bridge that has gone.
const forgetBlockedAfter = 5 * time.Minute

// checkFirewall lets go of an ingress whose queries are lost, and takes it back once one arrives.
func (c *Capturer) checkFirewall(ctx context.Context) {
	sent, arrived, err := c.kernel.arrivals()
	isNewlyLost := func(in ingress) bool { return !arrived[in] && c.blocked[in].IsZero() }
	// A packet may have been between the two sets.
	if slices.ContainsFunc(slices.Collect(maps.Keys(sent)), isNewlyLost) && wait.Sleep(ctx, retryInterval) {
		_, arrived, err = c.kernel.arrivals()
	}
	if err != nil {
		return
	}
	before := c.blockedIngresses()
	for _, in := range before {
		// Queries over TCP are too rare to wait for one.
		udp := ingress{in.link, syscall.IPPROTO_UDP}
		if arrived[in] || arrived[udp] && slices.Contains(before, udp) || time.Since(c.blocked[in]) > forgetBlockedAfter {
			delete(c.blocked, in)
			delete(sent, in)
		}
	}
	for in := range sent {
		if isNewlyLost(in) {
			c.options.Log.Errorf("The node's firewall drops what tasks on %q send to %s, so they ask %s directly and get no Nomad name. "+
				"To fix: let UDP and TCP in there, as with: ufw allow in on %[1]q to %[4]s port %d",
				in.link, c.server, c.captured, c.server.Addr(), c.server.Port())
		}
		if !arrived[in] {
			c.blocked[in] = time.Now()
		}
	}
	c.written = slices.Equal(before, c.blockedIngresses())
}

func (c *Capturer) blockedIngresses() []ingress {
	return slices.SortedFunc(maps.Keys(c.blocked), func(a, b ingress) int {
		return cmp.Or(cmp.Compare(a.link, b.link), cmp.Compare(a.protocol, b.protocol))
	})
}
