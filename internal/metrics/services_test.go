package metrics

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/status"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

type allFail struct{}

func (allFail) Track(registry.Key, registry.Registrations, bool) {}

func (allFail) Withheld(registry.Key, *registry.Registration) registry.Withholding {
	return registry.Withholding{Reason: "a check is failing"}
}

type quietLog struct{ registry.Logger }

func (quietLog) Warningf(string, ...any) {}

// scraperOf has a service that is down for each name.
func scraperOf(t *testing.T, names ...string) *prometheus.Registry {
	store := catalog.NewStore(catalog.Inputs{Health: allFail{}, Hostnames: hostnames.New(hostnames.Options{Servers: []string{"127.0.0.1:1"}}), Log: quietLog{}})
	var update registry.Update
	for _, name := range names {
		update.Services = append(update.Services, registry.Service{
			Key: registry.Key{Namespace: "shop", Service: name}, Registrations: registry.RegistrationsOf(registry.Registration{ID: name, Address: "10.0.0.1"}),
		})
	}
	store.Update(update, false)
	report := &status.Report{Clusters: []status.Cluster{{Name: view.Home, Cluster: &view.Cluster{Snapshot: store.Snapshot()}, Watched: true}}}
	scraper := prometheus.NewRegistry()
	if err := scraper.Register(Collector(func() *status.Report { return report })); err != nil {
		t.Fatal(err)
	}
	return scraper
}

func TestNoServiceNameFailsAScrape(t *testing.T) {
	if _, err := scraperOf(t, "a\xff", "a\xfe", "a\"\n}").Gather(); err != nil {
		t.Error(err)
	}
}

func TestTheSeriesOfAServiceTakeNoMoreThanIsReckoned(t *testing.T) {
	var names []string
	for i := range 1000 {
		names = append(names, fmt.Sprint("a-service-of-some-length-", i))
	}
	scraper := scraperOf(t, names...)
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := heap()
	gathered, err := scraper.Gather()
	if each := (heap() - before) / len(names); err != nil || each > bytesPerService || each < bytesPerService/2 {
		t.Errorf("each takes %d bytes, and is reckoned at %d: %v", each, bytesPerService, err)
	}
	runtime.KeepAlive(gathered)
	runtime.KeepAlive(scraper)
}
