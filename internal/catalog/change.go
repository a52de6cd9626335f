package catalog

import (
	"cmp"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/chunked"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// change is how two builds of a service differ. An instance that has been altered has both left and come.
type change struct {
	old, built *service
	left, came []*Instance
	// moved is set if some instance is the same, but elsewhere in memory.
	moved bool
}

func compare(old *service, instances chunked.List[*Instance]) change {
	c := change{old: old}
	for d := range chunked.Diff(old.instances(), instances, compareIDs) {
		if d.Was != nil && d.Is != nil && *d.Was.details == *d.Is.details && d.Was.Registration.Equal(*d.Is.Registration) {
			c.moved = true
			continue
		}
		if d.Was != nil {
			c.left = append(c.left, d.Was)
		}
		if d.Is != nil {
			c.came = append(c.came, d.Is)
		}
	}
	return c
}

func compareIDs(a, b *Instance) int { return strings.Compare(a.Registration.ID, b.Registration.ID) }

// counts returns those of the instances after the change.
func (c *change) counts() Counts {
	counts := c.old.counts()
	for _, instance := range c.left {
		counts.addInstance(instance, -1)
	}
	for _, instance := range c.came {
		counts.addInstance(instance, 1)
	}
	return counts
}

// ChangesSince returns the instances of a lower-case key that only an earlier snapshot has as they
// are, and those that only this one has. Some that have not changed may be in both lists.
func (s *Snapshot) ChangesSince(earlier *Snapshot, key registry.Key) (left, came []*Instance) {
	none := &service{}
	c := compare(cmp.Or(earlier.service(key), none), cmp.Or(s.service(key), none).instances())
	return c.left, c.came
}

// sameRecords reports whether two builds of an instance give the same records, TTLs aside.
func sameRecords(a, b *Instance) bool {
	return a.State == b.State && a.Doubted == b.Doubted && a.Unreachable == b.Unreachable &&
		(a.Host == nil || slices.Equal(a.Host.Addrs, b.Host.Addrs))
}
