package virtual

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func usage() memory.Usage {
	all := memory.Report()
	return all[slices.IndexFunc(all, func(usage memory.Usage) bool { return usage.Part == memory.Virtual })]
}

// numbered returns services of a namespace that have the same instances.
func numbered(count int, namespace string, instances ...string) (all []registry.Service) {
	for n := range count {
		all = append(all, serviceOf(fmt.Sprintf("s%03d@%s", n, namespace), instances...))
	}
	return all
}

func portTags(count int) string {
	var tags strings.Builder
	for port := range count {
		fmt.Fprint(&tags, " dns.port=", port+1)
	}
	return tags.String()
}

func TestTenantWithManyPortsAndWeightsHurtsOnlyItself(t *testing.T) {
	story(t, "", func(t *testing.T, w *world, k *fakeKernel) {
		ports := portTags(maxPorts)
		const limit = 1 << 20
		w.limit(limit)
		w.register(append(numbered(40, "big", "10.0.0.1:1 dns.weight=254"+ports, "10.0.0.2:2 dns.weight=255"+ports), serviceOf("db", "10.0.0.3:3"))...)
		r, _ := w.start(k, testRange)
		expect(t, "rounded weights", strings.HasPrefix(k.leads("s000@big"), "1: 10.0.0.1:1*3 10.0.0.2:2*3; 2:"), true)
		expect(t, "what does not fit", problemOf(r, "s039@big"), problemNoMemory)
		expect(t, "logged", w.countLogged("raise the job's variable memory"), 1)
		expect(t, "within the limit, and alerting", usage().Used <= limit && usage().Exhausted, true)

		w.register(serviceOf("late", "10.0.0.4:4"), serviceOf("db", "10.0.0.5:5", "10.0.0.6:6"))
		expect(t, "another tenant's new service", k.leads("late"), "0: 10.0.0.4:4*1")
		expect(t, "and its growing one", k.leads("db"), "0: 10.0.0.5:5*1 10.0.0.6:6*1")

		w.register(numbered(20, "big")...)
		time.Sleep(5 * time.Minute)
		expect(t, "once there is room", problemOf(r, "s039@big"), "")
		expect(t, "alerting then", usage().Exhausted, false)

		w.register(append(numbered(40, "big"), serviceOf("db"), serviceOf("late"))...)
		time.Sleep(reserveFor + time.Minute)
		expect(t, "bytes in the end", usage().Used, 0)
	})
}

func TestServicesComeBeforeTagsAndServedNamesFollowTheirInstances(t *testing.T) {
	story(t, "", func(t *testing.T, w *world, k *fakeKernel) {
		w.limit(100 << 10)
		w.register(numbered(40, "default", "10.0.0.1:1 a b c d e f g h")...)
		r, _ := w.start(k, testRange)
		expect(t, "the first tag", problemOf(r, "a.s000"), "")
		expect(t, "the last tag", problemOf(r, "h.s039"), problemNoMemory)
		w.register(numbered(110, "default", "10.0.0.1:1 a b c d e f g h")...)
		expect(t, "a service that came after the tags", problemOf(r, "s109"), "")

		w.register(numbered(400, "default", "10.0.0.1:1 a")...)
		expect(t, "one too many", problemOf(r, "s399"), problemNoMemory)
		var many []string
		for port := range 500 {
			many = append(many, fmt.Sprint("10.0.0.2:", port+1))
		}
		w.register(serviceOf("s000@default", many...))
		if to := k.leads("s000"); !strings.Contains(to, "10.0.0.2:") || strings.Contains(to, "10.0.0.1:") || usage().Used > usage().Limit {
			t.Errorf("with %+v, a service that was replaced by a larger one leads to %s", usage(), to)
		}
	})
}
