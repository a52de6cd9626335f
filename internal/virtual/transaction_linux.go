package virtual

import (
	"errors"
	"hash/maphash"
	"iter"
	"slices"

	"github.com/google/nftables"
)

const (
	// elementsPerMessage keeps a list of the largest elements below the 64 KiB of a
	// netlink attribute, whose length would silently wrap around.
	elementsPerMessage = 256
	// elementsPerTransaction bounds the memory of a large write. No address is split.
	elementsPerTransaction = 2048
)

// transaction is a difference between two states of the table.
type transaction struct {
	sets
	deleted, added map[*nftables.Set][]nftables.SetElement
	size           int
	// checksum and uses are by how much those of the table change.
	checksum uint64
	uses     map[pickChain]int
}

func newTransaction(s sets) *transaction {
	return &transaction{
		sets:    s,
		deleted: map[*nftables.Set][]nftables.SetElement{},
		added:   map[*nftables.Set][]nftables.SetElement{},
		uses:    map[pickChain]int{},
	}
}

// transactions yields at least one, and says which is the last.
func (s sets) transactions(before, after rules, changed []address) iter.Seq2[*transaction, bool] {
	return func(yield func(*transaction, bool) bool) {
		tx := newTransaction(s)
		for _, at := range changed {
			if tx.size >= elementsPerTransaction {
				if !yield(tx, false) {
					return
				}
				tx = newTransaction(s)
			}
			tx.changeRule(before.get(at), after.get(at))
		}
		yield(tx, true)
	}
}

var checksumSeed = maphash.MakeSeed()

// hash leaves out the comment. A table's checksum is the sum for all its elements.
func hash(set *nftables.Set, element nftables.SetElement) uint64 {
	var h maphash.Hash
	h.SetSeed(checksumSeed)
	_, _ = h.WriteString(set.Name)
	_, _ = h.Write(element.Key)
	_, _ = h.Write(element.Val)
	if element.VerdictData != nil {
		_, _ = h.WriteString(element.VerdictData.Chain)
	}
	return h.Sum64()
}

func (tx *transaction) add(set *nftables.Set, element nftables.SetElement) {
	tx.added[set] = append(tx.added[set], element)
	tx.checksum += hash(set, element)
	tx.size++
}

func (tx *transaction) delete(set *nftables.Set, element nftables.SetElement) {
	tx.deleted[set] = append(tx.deleted[set], nftables.SetElement{Key: element.Key})
	tx.checksum -= hash(set, element)
	tx.size++
}

func (tx *transaction) changeRule(before, after rule) {
	if !before.sameHolder(after) {
		if !before.free() {
			tx.delete(tx.holders, holderElement(before))
		}
		if !after.free() {
			tx.add(tx.holders, holderElement(after))
		}
	}
	for _, old := range before.routes() {
		tx.changeRoute(after.address, old.port, old.slots, after.routes().slotsOf(old.port))
	}
	for _, next := range after.routes() {
		if before.routes().slotsOf(next.port) == nil {
			tx.changeRoute(after.address, next.port, nil, next.slots)
		}
	}
}

func (tx *transaction) changeRoute(at address, p port, before, after []target) {
	maps, key := tx.mapsFor(p), routeKey(at, p)
	for i, slot := range before {
		if i >= len(after) || after[i] != slot {
			tx.delete(maps.slots, slotElement(key, i, slot))
		}
	}
	for i, slot := range after {
		if i >= len(before) || before[i] != slot {
			tx.add(maps.slots, slotElement(key, i, slot))
		}
	}
	old, next := pickChainOf(maps, before), pickChainOf(maps, after)
	if old != next && old.slots > 0 {
		tx.delete(maps.sizes, sizeElement(key, old))
		tx.uses[old]--
	}
	if old != next && next.slots > 0 {
		tx.add(maps.sizes, sizeElement(key, next))
		tx.uses[next]++
	}
}

// queueChains adds the chains that a transaction needs, and counts it as written.
func (t *table) queueChains(conn *nftables.Conn, tx *transaction) {
	t.checksum += tx.checksum
	for chain, change := range tx.uses {
		if _, exists := t.uses[chain]; !exists {
			t.addChains(conn, chain.chain())
		}
		t.uses[chain] += change
	}
}

func (t *table) queue(conn *nftables.Conn, tx *transaction) (err error) {
	t.queueChains(conn, tx)
	for _, set := range t.written() {
		for elements := range slices.Chunk(tx.deleted[set], elementsPerMessage) {
			err = errors.Join(err, conn.SetDeleteElements(set, elements))
		}
		for elements := range slices.Chunk(tx.added[set], elementsPerMessage) {
			err = errors.Join(err, conn.SetAddElements(set, elements))
		}
	}
	return err
}

// commit also replaces the revision, and so fails on a table that is not as it was left.
func (t *table) commit(tx *transaction) error {
	return t.Use(func(conn *nftables.Conn) error {
		err := conn.SetDeleteElements(t.revision, []nftables.SetElement{t.revisionElement()})
		t.revisionNumber++
		return errors.Join(err, conn.SetAddElements(t.revision, []nftables.SetElement{t.revisionElement()}), t.queue(conn, tx))
	})
}
