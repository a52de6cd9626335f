package virtual

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/google/nftables"
)

// elementsPerMessage keeps a list of the largest elements below the 64 KiB of a
// netlink attribute, whose length would silently wrap around.
const elementsPerMessage = 256

// transaction is the difference between two states of the table.
type transaction struct {
	sets
	deleted, added map[*nftables.Set][]nftables.SetElement
	// uses is by how much the number of routes that use each chain changes.
	uses map[pickChain]int
}

func newTransaction(s sets, before, after rules) *transaction {
	tx := &transaction{
		sets:    s,
		deleted: map[*nftables.Set][]nftables.SetElement{},
		added:   map[*nftables.Set][]nftables.SetElement{},
		uses:    map[pickChain]int{},
	}
	for address, rule := range after {
		tx.changeRule(address, before[address], rule)
	}
	return tx
}

func (tx *transaction) add(set *nftables.Set, element nftables.SetElement) {
	tx.added[set] = append(tx.added[set], element)
}

func (tx *transaction) delete(set *nftables.Set, element nftables.SetElement) {
	tx.deleted[set] = append(tx.deleted[set], nftables.SetElement{Key: element.Key})
}

func (tx *transaction) changeRule(address netip.Addr, before, after rule) {
	if !before.sameHolder(after) {
		if !before.free() {
			tx.delete(tx.holders, holderElement(address, before))
		}
		if !after.free() {
			tx.add(tx.holders, holderElement(address, after))
		}
	}
	for port, slots := range before.routes {
		tx.changeRoute(netip.AddrPortFrom(address, port), slots, after.routes[port])
	}
	for port, slots := range after.routes {
		if before.routes[port] == nil {
			tx.changeRoute(netip.AddrPortFrom(address, port), nil, slots)
		}
	}
}

func (tx *transaction) changeRoute(route netip.AddrPort, before, after []target) {
	maps := tx.mapsFor(route.Port())
	for i, slot := range before {
		if i >= len(after) || after[i] != slot {
			tx.delete(maps.slots, slotElement(route, i, slot))
		}
	}
	for i, slot := range after {
		if i >= len(before) || before[i] != slot {
			tx.add(maps.slots, slotElement(route, i, slot))
		}
	}
	if len(before) == len(after) {
		return
	}
	if chain := (pickChain{maps, len(before)}); chain.slots > 0 {
		tx.delete(maps.sizes, sizeElement(route, chain))
		tx.uses[chain]--
	}
	if chain := (pickChain{maps, len(after)}); chain.slots > 0 {
		tx.add(maps.sizes, sizeElement(route, chain))
		tx.uses[chain]++
	}
}

// commit sends what is queued and the transaction as one batch, which the kernel
// applies whole or not at all.
func (t *table) commit(tx *transaction) error {
	t.revisionNumber++
	tx.add(t.revision, t.revisionElement())

	var unused []pickChain
	for chain, change := range tx.uses {
		if t.uses[chain] == 0 {
			t.addPickChain(chain)
		}
		t.uses[chain] += change
		if t.uses[chain] == 0 {
			unused = append(unused, chain)
			delete(t.uses, chain)
		}
	}
	var err error
	for _, set := range t.all() {
		for elements := range slices.Chunk(tx.deleted[set], elementsPerMessage) {
			err = errors.Join(err, t.conn.SetDeleteElements(set, elements))
		}
		for elements := range slices.Chunk(tx.added[set], elementsPerMessage) {
			err = errors.Join(err, t.conn.SetAddElements(set, elements))
		}
	}
	for _, chain := range unused {
		t.conn.DelChain(&nftables.Chain{Table: t.table, Name: chain.name()})
	}
	if err != nil {
		return err
	}
	return t.conn.Flush()
}
