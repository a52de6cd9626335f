package virtual

import (
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

func (t *table) read(bytes int) (all rules, live bool, err error) {
	all = newRules()
	if exists, err := t.Exists(); !exists {
		return all, false, err
	}
	err = t.EachElement(t.holders, func(element nftables.SetElement) error {
		r, err := readHolder(element)
		if err != nil {
			return err
		}
		return all.inherit(r, &bytes)
	})
	if err == nil {
		live, err = t.isLive()
	}
	for _, maps := range t.routes {
		if live && err == nil {
			err = t.readSlots(maps, all, &bytes)
		}
	}
	for r := range all.Scan {
		if r.held() {
			r.plan.routes = tidy(r.plan.routes, err == nil)
		}
	}
	return all, live && err == nil, err
}

// isLive is false once the lease has ended, and for a table that was loaded from a ruleset
// saved before this boot. Its targets may be other allocations' by now.
func (t *table) isLive() (bool, error) {
	revisions, err := t.elements(t.revision)
	if err != nil || slices.ContainsFunc(revisions, func(revision nftables.SetElement) bool {
		return revision.Comment != "" && t.boot != "" && revision.Comment != t.boot
	}) {
		return false, err
	}
	leases, err := t.elements(t.lease)
	if errors.Is(err, unix.ENOENT) { // The first release had none.
		return true, nil
	}
	return len(leases) > 0, err
}

// readSlots fills in plans that nobody else has yet.
func (t *table) readSlots(maps routeMaps, into rules, bytes *int) error {
	err := t.EachElement(maps.slots, func(element nftables.SetElement) error {
		if len(element.Key) != int(maps.slots.KeyType.Bytes) || len(element.Val) != int(maps.slots.DataType.Bytes) {
			return fmt.Errorf("the slot %x is not one that we wrote", element.Key)
		}
		at, p, slot, to := maps.readSlot(element)
		plan := into.get(at).plan
		if plan == nil {
			return nil
		}
		i, found := plan.routes.find(p)
		if !found {
			plan.routes = slices.Insert(plan.routes, i, route{port: p})
			*bytes -= routeBytes
		}
		filling := &plan.routes[i]
		missing := max(slot+1-len(filling.slots), 0)
		if *bytes < 0 || slot < 0 || missing > min(*bytes/slotBytes, 1<<20) {
			return errNoRoom
		}
		*bytes -= missing * slotBytes
		filling.slots = append(filling.slots, make([]target, missing)...)
		filling.slots[slot] = to
		return nil
	})
	if errors.Is(err, unix.ENOENT) { // The first release had no maps for one protocol.
		return nil
	}
	return err
}

// tidy closes the gaps that deleted slots have left. Routes that were not read whole are dropped.
func tidy(all routes, whole bool) routes {
	if !whole {
		return nil
	}
	for i := range all {
		all[i].slots = slices.DeleteFunc(all[i].slots, func(slot target) bool { return slot == target{} })
	}
	return slices.DeleteFunc(all, func(r route) bool { return len(r.slots) == 0 })
}
