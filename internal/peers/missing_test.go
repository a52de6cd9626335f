package peers

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/missing"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func TestAFollowerHasItsHubsMissingServices(t *testing.T) {
	story(t, 5, func(w *world) {
		for _, h := range w.hosts {
			h.missing = missing.New(missing.Options{})
		}
		w.startAll()
		find := func(list ...registry.Missing) (isKnown func() error) {
			for _, hub := range w.hosts[:minHubs] {
				hub.missing.Adopt(list)
			}
			return func() error {
				for _, h := range w.hosts {
					if got := h.missing.List(); !reflect.DeepEqual(got, list) {
						return fmt.Errorf("%s has %v, want %v", h, got, list)
					}
				}
				return nil
			}
		}
		isKnown := find(registry.Missing{Job: registry.Job{Namespace: "shop", ID: "not UTF-8: \xff"}, Services: []string{"db", "web"}})
		w.within(time.Second, isKnown)

		late := w.hosts[4]
		late.kill()
		late.missing = missing.New(missing.Options{})
		late.start()
		w.within(5*time.Second, isKnown)
		w.within(time.Second, find())
	})
}
