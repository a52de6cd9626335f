// Package missing finds the services that have left Nomad's registry though their jobs should run them.
//
// A crash and a stop look the same in the registry. So whoever watches Nomad reads the job of a
// service that has gone, and the other peers take its word. docs/internals/status.md has the rules.
package missing

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	// maxBytes holds also where memory has no limit, and lets the list fit into one message to a peer.
	maxBytes = 1 << 20
	// jobSize and serviceSize leave out the texts.
	jobSize, serviceSize = 160, 16
	// firstServices is set aside for each job, or many that wait to be read would leave no room for what they lack.
	firstServices = 100
)

// Nomad is all that is read from Nomad.
type Nomad interface {
	MissingServices(ctx context.Context, job registry.Job, selection registry.Selection, lacks func(service string) bool) ([]string, error)
	TroubledJobs(context.Context) ([]registry.Job, error)
}

// Options configure a Tracker.
type Options struct {
	Nomad     Nomad
	Selection registry.Selection
	Store     *catalog.Store
	// Memory is the status page's, of which the tracker keeps to a sixteenth.
	Memory *memory.Account
}

// Tracker knows the missing services of one cluster. It is safe for concurrent use.
type Tracker struct {
	options       Options
	changed, wake wait.Signal

	mu   sync.Mutex
	jobs map[registry.Job]*job
	// room is charged with the jobs, by namespace.
	room *memory.Account
	// survey is the search for troubled jobs, or nil while none is needed.
	survey *turn
}

// job is one that lacks services, or is yet to be read.
type job struct {
	services []string
	// left holds the services that have left the store since it was last read.
	left map[string]bool
	size int
	turn
}

// New returns a tracker that knows of no missing service.
func New(options Options) *Tracker {
	return &Tracker{options: options, changed: wait.NewSignal(), wake: wait.NewSignal(), jobs: map[registry.Job]*job{}, room: options.Memory.Scratch()}
}

// Service is a missing service. Its key is in lower case.
type Service struct {
	registry.Key
	Job string
}

// CompareKeys is the order of In, and of a snapshot's ServicesByName.
func CompareKeys(a, b registry.Key) int {
	return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Namespace, b.Namespace))
}

// In returns each service that the snapshot should have and surely lacks. A nil Tracker knows none.
func (t *Tracker) In(snapshot *catalog.Snapshot) (services []Service) {
	if t == nil {
		return nil
	}
	for _, missing := range t.List() {
		for _, name := range missing.Services {
			if key := keyOf(missing.Job.Namespace, name); !snapshot.HasService(key) && snapshot.Status.Scope.Covers(key.Namespace) {
				services = append(services, Service{key, missing.Job.ID})
			}
		}
	}
	slices.SortStableFunc(services, func(a, b Service) int { return CompareKeys(a.Key, b.Key) })
	return slices.CompactFunc(services, func(a, b Service) bool { return a.Key == b.Key })
}

func keyOf(namespace, service string) registry.Key {
	return registry.Key{Namespace: names.Fold(namespace), Service: names.Fold(service)}
}

// List returns what each job lacked when it was last read.
func (t *Tracker) List() (list []registry.Missing) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, j := range t.jobs {
		if len(j.services) > 0 {
			list = append(list, registry.Missing{Job: id, Services: j.services})
		}
	}
	slices.SortFunc(list, func(a, b registry.Missing) int {
		return cmp.Or(cmp.Compare(a.Job.Namespace, b.Job.Namespace), cmp.Compare(a.Job.ID, b.Job.ID))
	})
	return list
}

// Changed is sent when List may return something else.
func (t *Tracker) Changed() wait.Signal { return t.changed }

// Adopt replaces all that is known by another tracker's List. Each job is read again once this one watches.
func (t *Tracker) Adopt(list []registry.Missing) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id := range t.jobs {
		t.forget(id)
	}
	for _, missing := range list {
		if t.suspect(missing.Job) {
			t.setServices(missing.Job, missing.Services)
		} else {
			t.refuse(missing.Job)
		}
	}
}

// suspect has a job read soon, and reports whether there is memory for that. Like the rest, it needs mu.
func (t *Tracker) suspect(id registry.Job) bool {
	j := t.jobs[id]
	if j == nil {
		j = &job{left: map[string]bool{}, turn: turn{due: time.Now()}}
		if !t.resize(id, j, sizeOf(id, nil)) {
			return false
		}
		t.jobs[id] = j
	}
	j.turn = turn{due: registry.Earlier(j.due, time.Now())}
	t.wake.Send()
	return true
}

// setServices keeps as many as fit.
func (t *Tracker) setServices(id registry.Job, services []string) {
	j := t.jobs[id]
	for !t.resize(id, j, sizeOf(id, services)) {
		t.refuse(id)
		services = services[:len(services)/2]
	}
	if !slices.Equal(j.services, services) {
		j.services = slices.Clone(services)
		t.changed.Send()
	}
}

func (t *Tracker) forget(id registry.Job) {
	t.setServices(id, nil)
	t.resize(id, t.jobs[id], 0)
	delete(t.jobs, id)
}

func (t *Tracker) resize(id registry.Job, j *job, size int) bool {
	t.room.SetLimit(min(t.options.Memory.Limit()/16, maxBytes))
	if !t.room.TakeFor(id.Namespace, size-j.size) {
		return false
	}
	t.options.Memory.Charge("", size-j.size)
	j.size = size
	return true
}

func sizeOf(id registry.Job, services []string) int {
	size := 0
	for _, name := range services {
		size += serviceSize + len(name)
	}
	return jobSize + len(id.Namespace) + len(id.ID) + max(size, firstServices)
}

func (t *Tracker) refuse(id registry.Job) {
	_ = t.options.Memory.Refuse("not every service that the job %.80q in namespace %.80q lacks is shown as down", id.ID, id.Namespace)
}
