package peers

import (
	"context"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/peers/replica"
	"github.com/corednsnomad/coredns-nomad/internal/peers/secret"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/watch"
)

// host is one node, with its agent and perhaps a peer.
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
	missing   MissingList
	// share and records are nil for no limit.
	share, records *memory.Account
	// checkInterval is how often its monitor polls.
	checkInterval time.Duration

	unplugged atomic.Bool

	// group is nil while no peer runs.
	group   *Group
	checker *checker
	stop    func()

	// The world's lock guards these. seen holds the place in each service's history that was last published.
	published *replica.Replica
	seen      map[registry.Key]int
	watches   int
	// failing names the check that fails on this node, if one does.
	failing string
}

func newHost(w *world, number int) *host {
	return &host{
		world: w, node: fmt.Sprint("node-", number), ip: fmt.Sprint("192.0.2.", number+1), port: 20000,
		agent: w.nomad.NewAgent(), secrets: w.secrets, checkInterval: checkInterval,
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
	h.published, h.seen, h.checker = replica.New(registry.Dump{}), map[registry.Key]int{}, newChecker(h)
	h.publish(registry.Update(h.saved))
	selection := h.selection
	h.group = New(Options{
		Service: dnsService, Job: dnsJob, Memory: h.share, Listener: w.network.listen(h.address()), Node: h.node,
		Secrets: secret.Options{Variable: h.secrets, Log: h}, Choose: w.sampler(client), Dial: w.network.dialer(h.ip), Log: h,
		Interner: registry.NewInterner(),
		Clusters: []Cluster{{
			Name: "home", Selection: selection, Seed: h.saved, OnUpdate: h.publish, LeaderIndex: client.LeaderIndex, Checker: h.checker, Records: h.records,
			Missing: h.missing,
			Watch: func(seed registry.Dump) registry.Source {
				w.change(func() { h.watches++ })
				return watch.New(watch.Options{Selection: selection, Client: client, Seed: seed, ObserveSync: func(watch.SyncKind, time.Duration) {}, Log: h})
			},
		}},
	})
	ctx, cancel := context.WithCancel(context.Background())
	var run sync.WaitGroup
	group, monitor := h.group, h.checker
	run.Go(func() { group.Run(ctx) })
	run.Go(func() { monitor.Run(ctx) })
	h.stop = func() {
		cancel()
		run.Wait()
		client.Close()
	}
}

// sampler leaves out the peers that Nomad would, which the fake does not.
func (w *world) sampler(client *nomadapi.Client) func(context.Context, registry.Key, int) ([]registry.Registration, error) {
	return func(ctx context.Context, key registry.Key, most int) ([]registry.Registration, error) {
		all, err := client.Choose(ctx, key, most)
		return slices.DeleteFunc(all, func(r registry.Registration) bool {
			return slices.IndexFunc(w.hosts, func(h *host) bool { return h.node == r.Node }) >= most
		}), err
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
	h.checker.track(update)
	w := h.world
	w.mu.Lock()
	defer w.mu.Unlock()
	h.published.Apply(update)
	for _, service := range update.Services {
		from := h.seen[service.Key]
		if w.rewound {
			from = 0
		}
		ahead := slices.IndexFunc(w.history[service.Key][from:], func(state []registry.Registration) bool { return isSame(state, service.Registrations.Slice()) })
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
