package peers

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/health"
	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const checkInterval = time.Second

// checkedService has an instance on each node, whose allocation has the node's ID. No other service has checks.
var checkedService = registry.Key{Namespace: "default", Service: "checked"}

// checker is the real monitor. It notes what the group tells it, and can pad its reports.
type checker struct {
	*health.Monitor
	host *host
	warm bool

	mu        sync.Mutex
	covers    func(node string) bool
	connected bool
	padding   []registry.Verdict
	received  int
}

func newChecker(h *host) *checker {
	return &checker{host: h, Monitor: health.New(health.Options{
		Interval: h.checkInterval, Rate: 1000, Nomad: checks{h.world, h}, LocalNode: h.node, Shared: true, Changed: func(map[registry.Key][]string) {}, Log: h,
	})}
}

func (c *checker) track(update registry.Update) {
	for _, service := range update.Services {
		c.Track(service.Key, service.Registrations, !c.warm)
	}
	c.warm = c.warm || update.Status.Synced
}

func (c *checker) edit(edit func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	edit()
}

func (c *checker) Cover(covers func(string) bool, silent map[string]bool) {
	c.edit(func() { c.covers = covers })
	c.Monitor.Cover(covers, silent)
}

func (c *checker) SetConnected(connected bool) {
	c.edit(func() { c.connected = connected })
	c.Monitor.SetConnected(connected)
}

func (c *checker) Receive(report registry.Report) {
	c.edit(func() { c.received++ })
	c.Monitor.Receive(report)
}

func (c *checker) pad(verdicts ...registry.Verdict) { c.edit(func() { c.padding = verdicts }) }

func (c *checker) Reports(ctx context.Context) iter.Seq[registry.Report] {
	return func(yield func(registry.Report) bool) {
		for report := range c.Monitor.Reports(ctx) {
			c.edit(func() { report.Verdicts = slices.Concat(report.Verdicts, c.padding) })
			if !yield(report) {
				return
			}
		}
	}
}

// state returns the name of the check for which the node's instance is withheld, or else the reason.
func (c *checker) state(node string) (failing string, covers, connected bool) {
	instance := checkedInstance(node)
	reason := c.Withheld(checkedService, &instance).Reason
	c.edit(func() { covers, connected = c.covers != nil && node != c.host.node && c.covers(node), c.connected })
	if _, check, found := strings.Cut(reason, ": "); found {
		reason = check
	}
	return reason, covers, connected
}

func checkedInstance(node string) registry.Registration {
	return registry.Registration{ID: "checked-" + node, Alloc: node, Node: node, Address: "10.3.0.1", Port: 80, Created: 1}
}

// checks is Nomad, as a monitor sees it.
type checks struct {
	world *world
	asker *host
}

func (c checks) Checks(ctx context.Context, _, alloc string) ([]registry.Check, error) {
	at := slices.IndexFunc(c.world.hosts, func(h *host) bool { return h.node == alloc })
	if at < 0 {
		return nil, nil
	}
	if asked := c.world.hosts[at]; asked.unplugged.Load() || c.asker.unplugged.Load() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	result := registry.Check{ID: "check", Name: c.world.hosts[at].failingCheck(), Service: checkedService.Service, Status: "failure"}
	if result.Name == "" {
		result.Status = "success"
	}
	return []registry.Check{result}, nil
}

func (checks) ServiceBlocks(context.Context, string, string) ([]registry.ServiceBlock, error) {
	return nil, errors.ErrUnsupported
}

func (checks) AllocationEnded(context.Context, string, string) (bool, error) { return false, nil }

// unplug cuts the node off from the peers and from Nomad, or with false connects it again.
func (h *host) unplug(unplugged bool) {
	h.unplugged.Store(unplugged)
	h.agent.SetDown(unplugged)
	h.world.network.move(h.ip, map[bool]int{true: 1 + slices.Index(h.world.hosts, h)}[unplugged])
}

// doubt holds when of all the instances with checks, these peers doubt just those on the given nodes.
func (w *world) doubt(peers []*host, doubted ...*host) func() error {
	return func() error {
		for _, h := range peers {
			for _, node := range w.hosts {
				instance := checkedInstance(node.node)
				if got := h.checker.Withheld(checkedService, &instance); got.Doubt != slices.Contains(doubted, node) {
					return fmt.Errorf("%s has %+v on %s", h, got, node)
				}
			}
		}
		return nil
	}
}

// fail makes a check of that name fail on the node, or with "" none.
func (h *host) fail(check string) {
	h.world.mu.Lock()
	defer h.world.mu.Unlock()
	h.failing = check
}

func (h *host) failingCheck() string {
	h.world.mu.Lock()
	defer h.world.mu.Unlock()
	return h.failing
}

// tell makes a hub report that a check fails on another node, whether or not it polls that node.
func (h *host) tell(node, check string) {
	instance, hub := checkedInstance(node), h.group.hub.Load()
	verdict := registry.Verdict{Service: checkedService, ID: instance.ID, Created: instance.Created, Reason: "a check is failing", Check: check}
	report := hub.encodeReport(hub.home(), registry.Report{Node: node, By: h.node, Verdicts: []registry.Verdict{verdict}})
	err := hub.takeReport(report, &wire.Peer{})
	if err != nil {
		h.world.t.Fatal(err)
	}
}

// allKnow holds when every peer withholds the node's instance for that check, or with "" serves it.
func (w *world) allKnow(node, want string) func() error {
	return func() error {
		for _, h := range w.live() {
			failing, _, connected := h.checker.state(node)
			if failing != want || !connected {
				return fmt.Errorf("%s has the verdict %q on %s, want %q; connected is %t", h, failing, node, want, connected)
			}
		}
		return nil
	}
}

// serveTheUnchecked holds when no peer withholds an instance that has no checks.
func (w *world) serveTheUnchecked() error {
	for key, instances := range w.nomad.Services() {
		for _, h := range w.live() {
			for i := range instances {
				if reason := h.checker.Withheld(key, &instances[i]).Reason; reason != "" && key != checkedService {
					return fmt.Errorf("%s withholds %s: %s", h, instances[i].ID, reason)
				}
			}
		}
	}
	return nil
}

func (w *world) covering(node string) []*host {
	return slices.DeleteFunc(w.live(), func(h *host) bool {
		_, covers, _ := h.checker.state(node)
		return !covers
	})
}

// isCovered holds when each node is polled once: by its own peer, or else by one hub.
func (w *world) isCovered() error {
	for _, h := range w.hosts {
		covering := w.covering(h.node)
		if h.group != nil && len(covering) > 0 || h.group == nil && len(covering) != 1 {
			return fmt.Errorf("%s is covered by %v, and has a peer: %t", h, covering, h.group != nil)
		}
	}
	return nil
}
