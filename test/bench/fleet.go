package main

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/watch"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// fleet is many of the plugin's watchers in this process. Nomad cannot tell them from nodes.
type fleet struct {
	t   rig.T
	url string

	mu       sync.Mutex
	requests map[string]int
	// rolling holds each watcher's registrations of the rollingService.
	rolling [][]registry.Registration
}

func newFleet(t rig.T, url string) *fleet { return &fleet{t: t, url: url, requests: map[string]int{}} }

// add starts a watcher, and waits until it has so many services.
func (f *fleet) add(services int) {
	f.mu.Lock()
	number := len(f.rolling)
	f.rolling = append(f.rolling, nil)
	f.mu.Unlock()

	// Each has a loopback address of its own, since Nomad takes 100 connections from one.
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 1, byte(number/250), byte(1+number%250))}}
	client, err := nomadapi.New(nomadapi.Connection{Addresses: []string{f.url}}, nomadapi.Options{Dial: dialer.DialContext, Observe: f.observe})
	rig.Must(f.t, err)
	loaded, seen := make(chan struct{}), 0
	markLoaded := sync.OnceFunc(func() { close(loaded) })
	watcher := watch.New(watch.Options{
		Client: client, Log: benchLog{f.t}, ObserveSync: func(watch.SyncKind, time.Duration) {},
	})
	onUpdate := func(update registry.Update) {
		f.note(number, update.Services)
		seen += len(update.Services)
		if update.Status.Synced && seen >= services {
			markLoaded()
		}
	}

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { watcher.Run(ctx, onUpdate) })
	f.t.Cleanup(func() {
		cancel()
		running.Wait()
		client.Close()
	})
	select {
	case <-loaded:
	case <-time.After(rig.Patience):
		f.t.Fatalf("watcher %d has not loaded %d services in %v", number, services, rig.Patience)
	}
}

func (f *fleet) observe(endpoint string, _ nomadapi.Fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.requests[endpoint]++
}

func (f *fleet) note(watcher int, changed []registry.Service) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range changed {
		if s.Key.Service == rollingService {
			f.rolling[watcher] = s.Registrations.Slice()
		}
	}
}

// takeRequests returns the requests by endpoint since the last call.
func (f *fleet) takeRequests() map[string]int {
	f.mu.Lock()
	defer f.mu.Unlock()
	requests := f.requests
	f.requests = map[string]int{}
	return requests
}

// awaitAgreement waits until every watcher has exactly these registrations of the rollingService.
func (f *fleet) awaitAgreement(want []*api.ServiceRegistration) {
	rig.Eventually(f.t, func() error {
		f.mu.Lock()
		defer f.mu.Unlock()
		for watcher, got := range f.rolling {
			lacks := func(wanted *api.ServiceRegistration) bool {
				return !slices.ContainsFunc(got, func(r registry.Registration) bool { return r.ID == wanted.ID })
			}
			if len(got) != len(want) || slices.ContainsFunc(want, lacks) {
				return fmt.Errorf("watcher %d has %v", watcher, got)
			}
		}
		return nil
	})
}
