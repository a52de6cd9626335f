package status_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/status"
)

func recording(t *testing.T, story func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		go w.Clusters[0].History.Record(t.Context(), w.store, w)
		synctest.Wait()
		story(w)
	})
}

func (w *world) wantLogAfter(pause time.Duration, want ...string) {
	w.t.Helper()
	time.Sleep(pause)
	if got := w.takeLog(); !slices.Equal(got, want) {
		w.t.Errorf("the log has %q, want %q", got, want)
	}
}

const (
	logDown = `WARNING Service "web" in namespace "shop" has no healthy instance: a check is failing, says node worker-1: homepage`
	logUp   = `INFO Service "web" in namespace "shop" has a healthy instance again`
)

func TestOneLineIsLoggedForTheLastHealthyInstanceAndOneForTheNext(t *testing.T) {
	recording(t, func(w *world) {
		w.put(service("shop/web", "10.0.0.1", "10.0.0.2"))
		w.wantLogAfter(time.Second)
		w.check(failing, "10.0.0.1")
		w.wantLogAfter(time.Second)
		w.check(failing, "10.0.0.2")
		w.wantLogAfter(time.Hour, logDown)
		w.check(registry.Withholding{Reason: "a check is pending"}, "10.0.0.2")
		w.wantLogAfter(time.Hour)
		w.check(registry.Withholding{}, "10.0.0.2")
		w.wantLogAfter(time.Second, logUp)

		w.put(service("shop/web"))
		w.wantLogAfter(time.Second, `INFO Service "web" in namespace "shop" has lost its last healthy instance, and is no longer registered`)
		w.put(service("shop/web", "10.0.0.1"))
		w.wantLogAfter(time.Second)
		w.check(registry.Withholding{}, "10.0.0.1")
		w.wantLogAfter(time.Hour, logUp)
	})
}

func TestADoubtIsNoRecoveryAndWhatCannotBeReadHasNotGone(t *testing.T) {
	recording(t, func(w *world) {
		w.put(service("shop/web", "10.0.0.1"), service("shop/db", "10.0.0.2"))
		w.wantLogAfter(time.Second)
		w.check(failing, "10.0.0.1")
		w.wantLogAfter(time.Second, logDown)
		w.check(registry.Withholding{Reason: "its node is disconnected", Doubt: true}, "10.0.0.1")
		w.put(registry.Service{Key: registry.Key{Namespace: "shop", Service: "db"}, Unread: true})
		w.wantLogAfter(time.Hour)
		wantText(t, w.get("/api/v1/problems", http.StatusOK), "web has no healthy instance", "its node is disconnected")
		w.check(registry.Withholding{}, "10.0.0.1")
		w.wantLogAfter(time.Second, logUp)
	})
}

func TestANewServiceIsLoggedOnlyIfItStaysDown(t *testing.T) {
	recording(t, func(w *world) {
		w.check(failing, "10.0.0.1", "10.0.0.2")
		w.put(service("shop/web", "10.0.0.1"), service("shop/quick", "10.0.0.2"))
		w.wantLogAfter(50 * time.Second)
		w.check(registry.Withholding{}, "10.0.0.2")
		w.wantLogAfter(time.Hour, logDown)
		w.check(registry.Withholding{}, "10.0.0.1")
		w.wantLogAfter(time.Second, logUp)
	})
}

func TestAServiceShowsItsChangesAndSinceWhenItIsDown(t *testing.T) {
	recording(t, func(w *world) {
		w.put(service("shop/web", "10.0.0.1"))
		time.Sleep(time.Minute)
		failedAt := time.Now()
		w.check(failing, "10.0.0.1")
		time.Sleep(5 * time.Minute)
		detail := getJSON[status.ServiceDetail](w, "services/shop/web")
		if detail.State != status.Down || !detail.Since.Equal(failedAt) || !detail.Instances.Items[0].Since.Equal(failedAt) {
			t.Errorf("got %+v, want it down since %s", detail, failedAt)
		}
		wantText(t, w.get("/", http.StatusOK), "web has no healthy instance", "for 5 min")

		w.put(service("shop/web"))
		time.Sleep(time.Second)
		detail = getJSON[status.ServiceDetail](w, "services/shop/web")
		var events []string
		for _, change := range detail.Changes {
			events = append(events, strings.TrimSpace(fmt.Sprint(change.Event, " ", change.Node)))
		}
		if want := []string{"gone", "deregistered worker-1", "down", "unhealthy worker-1", "registered worker-1"}; detail.State != status.Gone || !slices.Equal(events, want) {
			t.Errorf("it is %s after %q, want it gone after %q", detail.State, events, want)
		}
		wantText(t, w.get("/services/shop/web", http.StatusOK), "Nomad has no instance of it any longer")
	})
}

func TestAFloodOfChangesIsBoundedInMemoryAndInTheLog(t *testing.T) {
	recording(t, func(w *world) {
		w.put(services("big", 5000, "10.0.0.1")...)
		time.Sleep(time.Second)
		w.check(failing, "10.0.0.1")
		time.Sleep(time.Second)
		if used := share - w.memory.Free(); used > share/16*3 || used < share/6 {
			t.Errorf("the history holds %d bytes of a share of %d, want almost three sixteenths", used, share)
		}
		if lines := w.takeLog(); len(lines) != 501 || !strings.Contains(lines[500], "not all are logged") {
			t.Errorf("%d lines were logged, and the last is %q", len(lines), lines[len(lines)-1])
		}
	})
}

func TestAServiceThatFlapsPushesOutNoOthersChanges(t *testing.T) {
	recording(t, func(w *world) {
		w.put(service("shop/web", "10.0.0.1"))
		for i := range 5000 {
			time.Sleep(time.Second)
			w.put(service("noisy/flap", fmt.Sprint("10.0.1.", i%2)))
		}
		quiet, noisy := getJSON[status.ServiceDetail](w, "services/shop/web"), getJSON[status.ServiceDetail](w, "services/noisy/flap")
		if len(quiet.Changes) != 1 || len(noisy.Changes) != 20 {
			t.Errorf("they have %d and %d changes, want 1 and 20", len(quiet.Changes), len(noisy.Changes))
		}
	})
}

func TestPastTheLimitOfSeriesNoNamespaceHidesTheOutageOfAnother(t *testing.T) {
	w := newWorld(t)
	w.check(failing, "10.0.0.1")
	w.put(slices.Concat(services("big", 100, "10.0.0.1"), services("fine", 100, "10.0.0.2"), []registry.Service{service("shop/web", "10.0.0.1")})...)
	for limit, want := range map[int]string{201: "map[big:100 fine:100 shop:1]", 200: "map[big:100 shop:1]", 10: "map[big:9 shop:1]"} {
		got := map[string]int{}
		for _, tally := range status.Brief(w.Source).Clusters[0].Tallies(limit) {
			got[tally.Namespace]++
		}
		if fmt.Sprint(got) != want {
			t.Errorf("a limit of %d gives %v, want %s", limit, got, want)
		}
	}
}
