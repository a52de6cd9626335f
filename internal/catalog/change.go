package catalog

import (
	"cmp"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// change is how two builds of a service differ. An instance that has been altered has both left and come.
type change struct {
	old, built *service
	left, came []*Instance
}

func compare(old, built *service) change {
	c, known := change{old: old, built: built}, cursor(old.instances)
	leave := func(instances []Instance) {
		for i := range instances {
			c.left = append(c.left, &instances[i])
		}
	}
	for i := range built.instances {
		is := &built.instances[i]
		passed, was := known.find(is.Registration)
		leave(passed)
		if was != nil && (was.details == is.details || *was.details == *is.details) {
			continue
		}
		if c.came = append(c.came, is); was != nil {
			c.left = append(c.left, was)
		}
	}
	leave(known)
	return c
}

// ChangesSince returns the instances of a lower-case key that only an earlier snapshot has as they
// are, and those that only this one has. Some that have not changed may be in both lists.
func (s *Snapshot) ChangesSince(earlier *Snapshot, key registry.Key) (left, came []*Instance) {
	none := &service{}
	c := compare(cmp.Or(earlier.service(key), none), cmp.Or(s.service(key), none))
	return c.left, c.came
}

// cursor finds registrations in another build's instances. It may miss some, unless both are in the order of their IDs.
type cursor []Instance

// find also returns the instances that it has passed over.
func (c *cursor) find(registration *registry.Registration) (passed []Instance, same *Instance) {
	rest := *c
	for i := range rest {
		switch next := rest[i].Registration; {
		case next == registration || next.Equal(*registration):
			*c = rest[i+1:]
			return rest[:i], &rest[i]
		case next.ID > registration.ID:
			*c = rest[i:]
			return rest[:i], nil
		}
	}
	*c = nil
	return rest, nil
}

// sameRecords reports whether two builds of an instance give the same records, TTLs aside.
func sameRecords(a, b *Instance) bool {
	return a.State == b.State && a.Doubted == b.Doubted && a.Unreachable == b.Unreachable &&
		(a.Host == nil || slices.Equal(a.Host.Addrs, b.Host.Addrs))
}
