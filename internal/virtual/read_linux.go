package virtual

import (
	"errors"
	"slices"

	"github.com/google/nftables"
)

func (t *table) read() (rules, error) {
	all := rules{}
	err := t.use(func() error {
		exists, err := t.exists()
		if !exists {
			return err
		}
		if earlier, err := t.isFromEarlierBoot(); earlier || err != nil {
			return err
		}
		if err := t.readHolders(all); err != nil {
			return err
		}
		return errors.Join(t.readSlots(t.services, all), t.readSlots(t.ports, all))
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

// isFromEarlierBoot is true of a table that was loaded from a saved ruleset. CNI has
// since given the addresses in it to other allocations.
func (t *table) isFromEarlierBoot() (bool, error) {
	revisions, err := t.conn.GetSetElements(t.revision)
	return slices.ContainsFunc(revisions, func(revision nftables.SetElement) bool {
		return revision.Comment != "" && t.boot != "" && revision.Comment != t.boot
	}), err
}

func (t *table) readHolders(into rules) error {
	elements, err := t.conn.GetSetElements(t.holders)
	if err != nil {
		return err
	}
	for _, element := range elements {
		address, rule, err := readHolder(element)
		if err != nil {
			return err
		}
		into[address] = rule
	}
	return nil
}

func (t *table) readSlots(maps routeMaps, into rules) error {
	elements, err := t.conn.GetSetElements(maps.slots)
	if err != nil {
		return err
	}
	for _, element := range elements {
		route, to, err := maps.readSlot(element)
		if err != nil {
			return err
		}
		if rule, held := into[route.Addr()]; held {
			rule.routes[route.Port()] = append(rule.routes[route.Port()], to)
		}
	}
	return nil
}
