package peers

import (
	"context"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/peers/replica"
	"github.com/corednsnomad/coredns-nomad/internal/peers/secret"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/watch"
)

// host is one node, with its agent and perhaps a copy.
type host struct {
	world      *world
	node, ip   string
	port       int
	agent      *nomadtest.Agent
	registered bool
	// Until start, a story may change these.
	selection registry.Selection
	secrets   *variable
	saved     registry.Dump

	// group is nil while no copy runs.
	group   *Group
	checker *checker
	stop    func()

	// The world's lock guards these. seen holds the place in each service's history that was last published.
	published *replica.Replica
	seen      map[registry.Key]int
	watches   int
}

func newHost(w *world, number int) *host {
	return &host{
		world: w, node: fmt.Sprint("node-", number), ip: fmt.Sprint("192.0.2.", number+1), port: 20000,
		agent: w.nomad.NewAgent(), secrets: w.secrets,
	}
}

func (h *host) address() string { return fmt.Sprint(h.ip, ":", h.port) }
func (h *host) String() string  { return fmt.Sprintf("#%d(%s)", slices.Index(h.world.hosts, h), h.ip) }

func (h *host) Infof(format string, args ...any) {
	h.world.logf("%s: %s", h, fmt.Sprintf(format, args...))
}
func (h *host) Warningf(format string, args ...any) { h.Infof(format, args...) }
func (h *host) Errorf(format string, args ...any)   { h.Infof(format, args...) }

func (h *host) start() {
	w := h.world
	client, err := nomadapi.New(nomadapi.Connection{Addresses: []string{h.agent.URL}}, nomadapi.Options{Dial: w.nomad.Dial})
	if err != nil {
		w.t.Fatal(err)
	}
	h.Infof("-- starts")
	h.published, h.seen, h.checker = replica.New(registry.Dump{}), map[registry.Key]int{}, newChecker(h.node)
	h.publish(registry.Update(h.saved))
	selection := h.selection
	h.group = New(Options{
		Service: dnsService, Listener: w.network.listen(h.address()), Node: h.node,
		Secrets: secret.Options{Variable: h.secrets, Log: h}, Choose: client.Choose, Dial: w.network.dialer(h.ip), Log: h,
		Interner: registry.NewInterner(),
		Clusters: []Cluster{{
			Name: "home", Selection: selection, Seed: h.saved, OnUpdate: h.publish, LeaderIndex: client.LeaderIndex, Checker: h.checker,
			Watch: func(seed registry.Dump) registry.Source {
				w.change(func() { h.watches++ })
				return watch.New(watch.Options{Selection: selection, Client: client, Seed: seed, ObserveSync: func(watch.SyncKind, time.Duration) {}, Log: h})
			},
		}},
	})
	ctx, cancel := context.WithCancel(context.Background())
	var run sync.WaitGroup
	group := h.group
	run.Go(func() { group.Run(ctx) })
	h.stop = func() {
		cancel()
		run.Wait()
		client.Close()
	}
}

func (h *host) kill() {
	if h.group != nil {
		h.Infof("-- is killed")
		h.stop()
		h.group = nil
	}
}

// save keeps what a state file would, for the next start.
func (h *host) save() {
	dump := h.dump()
	if dump.Status.Loaded {
		since := registry.Earlier(dump.Status.StaleSince, time.Now())
		dump.Status = registry.Status{Loaded: true, Index: dump.Status.Index, StaleSince: since, Scope: dump.Status.Scope}
		h.saved = dump
	}
}

func (h *host) dump() registry.Dump {
	h.world.mu.Lock()
	defer h.world.mu.Unlock()
	return h.published.Dump()
}

func (h *host) publish(update registry.Update) {
	w := h.world
	w.mu.Lock()
	defer w.mu.Unlock()
	h.published.Apply(update)
	for _, service := range update.Services {
		from := h.seen[service.Key]
		if w.rewound {
			from = 0
		}
		ahead := slices.IndexFunc(w.history[service.Key][from:], func(state []registry.Registration) bool { return isSame(state, service.Registrations) })
		if ahead < 0 && !service.Unread {
			w.t.Errorf("at %s, %s stepped back, or published a state that %v never had", time.Since(w.began), h, service.Key)
		}
		h.seen[service.Key] = from + max(ahead, 0)
	}
}

func (h *host) requests() (total int) {
	for _, count := range h.agent.Requests() {
		total += count
	}
	return total
}

// variable stands for the Nomad variable with the secrets.
type variable struct {
	mu    sync.Mutex
	text  string
	err   error
	reads int
	// delay is how long a read takes. It is set before any.
	delay time.Duration
}

func (v *variable) set(text string, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.text, v.err = text, err
}

func (v *variable) Read(context.Context) (string, error) {
	time.Sleep(v.delay)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.reads++
	if v.text == "" && v.err == nil {
		return "", fs.ErrNotExist
	}
	return v.text, v.err
}

func (v *variable) Create(_ context.Context, text string) (string, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.text == "" {
		v.text = text
	}
	return v.text, nil
}

// checker stands for health. Its reports start with one verdict, whose reason a story sets.
type checker struct {
	node string

	mu        sync.Mutex
	changed   chan struct{}
	made      map[string]string
	received  map[string]string
	covers    func(node string) bool
	connected bool
	// others are the rest of the verdicts in each report.
	others []registry.Verdict
}

func newChecker(node string) *checker {
	return &checker{node: node, changed: make(chan struct{}), made: map[string]string{node: ""}, received: map[string]string{}}
}

func (c *checker) report(node, reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.made[node] = reason
	close(c.changed)
	c.changed = make(chan struct{})
}

func (c *checker) setOthers(verdicts []registry.Verdict) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.others = verdicts
}

func (c *checker) Reports(ctx context.Context) iter.Seq[registry.Report] {
	return func(yield func(registry.Report) bool) {
		for sent := map[string]string{}; ctx.Err() == nil; {
			c.mu.Lock()
			made, changed, others := maps.Clone(c.made), c.changed, c.others
			c.mu.Unlock()
			for node, reason := range made {
				last, wasSent := sent[node]
				verdicts := append([]registry.Verdict{{ID: "x", Reason: reason}}, others...)
				if (!wasSent || last != reason) && !yield(registry.Report{Node: node, By: c.node, Verdicts: verdicts}) {
					return
				}
			}
			sent = made
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
}

func (c *checker) Receive(report registry.Report) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.received[report.Node] = report.Verdicts[0].Reason
}

func (c *checker) Cover(covers func(string) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.covers = covers
}

func (c *checker) SetConnected(connected bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.connected = connected
}

func (c *checker) state(node string) (reason string, covers, connected bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	reason, isOwn := c.made[node]
	if !isOwn {
		reason = c.received[node]
	}
	return reason, c.covers != nil && node != c.node && c.covers(node), c.connected
}

// allKnow holds when every copy has that reason for the node.
func (w *world) allKnow(node, want string) func() error {
	return func() error {
		for _, h := range w.live() {
			reason, _, connected := h.checker.state(node)
			if reason != want || !connected {
				return fmt.Errorf("%s has the verdict %q on %s, want %q; connected is %t", h, reason, node, want, connected)
			}
		}
		return nil
	}
}

func (w *world) covering(node string) []*host {
	return slices.DeleteFunc(w.live(), func(h *host) bool {
		_, covers, _ := h.checker.state(node)
		return !covers
	})
}

// isCovered holds when each node is polled once: by its own copy, or else by one hub.
func (w *world) isCovered() error {
	for _, h := range w.hosts {
		covering := w.covering(h.node)
		if h.group != nil && len(covering) > 0 || h.group == nil && len(covering) != 1 {
			return fmt.Errorf("%s is covered by %v, and has a copy: %t", h, covering, h.group != nil)
		}
	}
	return nil
}
