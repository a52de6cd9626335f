package watch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const (
	// maxNamedWaits is how many namespaces get a blocking query of their own when
	// namespace=* is denied. With more, the first is polled for the index they share.
	maxNamedWaits = 2
	// namedWait is longer than listWait, since each round takes up to three requests.
	namedWait = 30 * time.Second
)

// lister gets a list of services that can be believed. It runs beside Run, on a
// copy of what it needs to know.
type lister struct {
	registry.Selection
	client *nomadapi.Client
	read   nomadapi.Read
	// floor is the highest index seen so far. Only the leader may go below it.
	floor uint64
	// held are the namespaces in which we have services.
	held        []string
	previous    access
	reprobe     bool
	checkFilter bool
	// recovering is set unless the last listing succeeded.
	recovering bool
	// leaderless allows a list from a cluster that has no leader.
	leaderless bool
}

// listing is the result of a lister.
type listing struct {
	meta     nomadapi.Meta
	services nomadapi.Listing
	// complete holds the namespaces that were listed, and cut those of them with too many names to keep.
	complete, cut map[string]bool
	access        access
	probed        bool
	// rewound is set if the leader is behind what we saw: a restore, or a new cluster.
	rewound bool
	// quiet is set if nothing was listed, because nothing has changed.
	quiet bool
}

// run returns both a listing and an error if there is no leader but a server has data.
func (s lister) run(ctx context.Context) (*listing, error) {
	result, err := s.collect(ctx)
	behind := err == nil && (!result.meta.KnownLeader || result.meta.Index < s.floor)
	if s.read.Stale && (behind || nomadapi.FaultOf(err) == nomadapi.Denied) {
		// The server may be cut off, or still replaying its log, which holds the tokens too.
		s.read = nomadapi.Read{}
		result, err = s.collect(ctx)
	}
	if err == nil {
		result.rewound = result.meta.Index < s.floor
		return result, nil
	}
	if s.leaderless && mayLackLeader(err) {
		// Not an empty list, though: that is also what a restarted server says.
		s.read = nomadapi.Read{Stale: true}
		if old, staleErr := s.collect(nomadapi.TryEveryServer(ctx)); staleErr == nil && len(old.services) > 0 && old.meta.Index >= s.floor {
			return old, err
		}
	}
	return nil, err
}

// mayLackLeader reports whether a stale read could work where the leader's failed. The Task
// API hides the reason, and a server that has just lost its leader reports a broken RPC.
func mayLackLeader(err error) bool {
	fault := nomadapi.FaultOf(err)
	return fault == nomadapi.NoLeader || fault == nomadapi.Unverified || fault == nomadapi.ServerError
}

// errAccessChanged says that Nomad's replies contradict what we knew of the token.
var errAccessChanged error = &nomadapi.Error{Fault: nomadapi.Denied, Detail: "the token's permissions changed"}

func (s lister) collect(ctx context.Context) (*listing, error) {
	var waited nomadapi.Meta
	if s.previous.wildcardDenied && s.read.After > 0 {
		meta, err := s.waitByName(ctx)
		if err != nil {
			return nil, err
		}
		waited, s.read = meta, nomadapi.Read{Stale: true}
	}
	result, err := s.listAll(ctx, waited)
	if errors.Is(err, errAccessChanged) {
		s.reprobe, s.read = true, nomadapi.Read{Stale: s.read.Stale}
		result, err = s.listAll(ctx, waited)
	}
	if err == nil && s.checkFilter && s.Filter != "" {
		// An empty cluster would not show that the filter is wrong.
		probe := registry.Key{Namespace: result.access.anyReadable(), Service: nomadapi.ProbeName}
		_, _, err = s.client.Get(ctx, probe, s.Filter, nomadapi.Read{Stale: true})
	}
	return result, err
}

// waitByName blocks on the namespaces that are watched by name until one replies.
func (s lister) waitByName(ctx context.Context) (nomadapi.Meta, error) {
	namespaces := s.previous.named
	s.read.Wait = namedWait
	if len(namespaces) > maxNamedWaits {
		namespaces, s.read.Wait = namespaces[:1], listGap
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		waits     sync.WaitGroup
		first     sync.Once
		firstMeta nomadapi.Meta
		firstErr  error
	)
	for _, namespace := range namespaces {
		waits.Go(func() {
			_, meta, err := s.client.List(ctx, namespace, s.Selection, s.read)
			first.Do(func() { firstMeta, firstErr = meta, err })
			cancel()
		})
	}
	waits.Wait()
	return firstMeta, firstErr
}

// listAll lists namespace=*, and by name whatever that list may be silent about.
func (s lister) listAll(ctx context.Context, waited nomadapi.Meta) (*listing, error) {
	services, meta, err := s.client.List(ctx, nomadapi.AllNamespaces, s.Selection, s.read)
	wildcardDenied := nomadapi.FaultOf(err) == nomadapi.NoIndex
	if err != nil && !wildcardDenied {
		return nil, err
	}
	s.read = nomadapi.Read{Stale: s.read.Stale}
	result := &listing{meta: meta, services: nomadapi.Listing{}, complete: map[string]bool{}, cut: map[string]bool{}, access: s.previous}
	result.add(services, meta)

	shown := slices.Sorted(maps.Keys(result.complete))
	if s.reprobe || !s.previous.explains(wildcardDenied, shown) {
		result.probed = true
		result.access, err = s.probeAccess(ctx, wildcardDenied, shown)
		if err != nil {
			return nil, err
		}
		if !result.access.showsSame(&s.previous) {
			// The list may be from before the token changed, or from an agent that was stopping.
			s.previous, s.reprobe, s.held = result.access, false, slices.Concat(s.held, shown)
			result, err = s.listAll(ctx, nomadapi.Meta{})
			if err == nil {
				result.probed = true
			}
			return result, err
		}
	} else if waited.Index > 0 && wildcardDenied && waited.Index == s.floor && waited.Index == s.previous.listedAt {
		result.meta, result.quiet = waited, true
		return result, nil
	}
	if err := s.listByName(ctx, result); err != nil {
		return nil, err
	}
	result.access.listedAt = result.meta.Index
	result.access.owners, err = s.chooseOwners(ctx, result)
	return result, err
}

// listByName adds the namespaces that are watched by name, and confirms that those
// which vanished are empty: a token that lost a permission gives the same list.
func (s lister) listByName(ctx context.Context, result *listing) error {
	for _, namespace := range union(result.access.named, s.held) {
		if result.complete[namespace] || result.access.refuses(namespace) {
			continue
		}
		services, meta, err := s.client.List(ctx, namespace, s.Selection, s.read)
		if nomadapi.FaultOf(err) == nomadapi.Denied && !result.probed {
			return errAccessChanged
		}
		if err != nil {
			return err
		}
		if len(services) > 0 && meta.Index == result.meta.Index && !result.probed && !slices.Contains(result.access.named, namespace) {
			return errAccessChanged
		}
		if result.meta.Index == 0 || meta.Index < result.meta.Index {
			result.meta = meta // A listing is as old as its oldest part.
		}
		result.add(services, meta)
		result.complete[namespace] = true
	}
	if result.meta.Index == 0 {
		return &nomadapi.Error{Fault: nomadapi.Denied, Detail: fmt.Sprintf("cannot read any of the namespaces %q", result.access.denied)}
	}
	return nil
}

func (l *listing) add(services nomadapi.Listing, meta nomadapi.Meta) {
	for namespace, names := range services {
		l.services[namespace], l.complete[namespace] = names, true
	}
	for _, namespace := range meta.Cut {
		l.cut[namespace] = true
	}
}

// union returns the distinct names, sorted, without the empty one.
func union(lists ...[]string) []string {
	names := slices.Concat(lists...)
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}
