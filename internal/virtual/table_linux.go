package virtual

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/google/nftables"

	"github.com/corednsnomad/coredns-nomad/internal/bridges"
	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/nft"
)

// table is the kernel of Linux.
type table struct {
	*nft.Table
	sets
	prefix netip.Prefix
	// boot is the ID of the node's present boot, or empty if that cannot be read.
	boot     string
	leaseFor time.Duration

	links    atomic.Pointer[bridges.Links]
	hairpins bridges.Hairpins

	// The rest is what was last written.
	revisionNumber uint32
	checksum       uint64
	ruleCounts     map[string]int
	// uses counts the routes of each chain that exists.
	uses        map[pickChain]int
	uplinkNames []string

	renewAt, auditAt time.Time
}

func newTable(prefix netip.Prefix) *table {
	ours := nft.NewTable(tableName)
	t := &table{Table: ours, sets: newSets(ours.Table), prefix: prefix, boot: bootID(), leaseFor: leaseFor}
	t.links.Store(&bridges.Links{})
	return t
}

func (t *table) lock() error { return t.Lock() }

func (t *table) close() { t.Close() }

func (*table) forgetFlows(untranslatedToo bool, stale func(nft.Flow) bool) error {
	return nft.ForgetFlows(untranslatedToo, stale)
}

func (t *table) addChains(conn *nftables.Conn, chains ...nft.Chain) {
	t.AddChains(conn, chains...)
	for _, chain := range chains {
		t.ruleCounts[chain.Name] = len(chain.Rules)
	}
}

// queueFrame adds all but the routes and the lease, to a table that has no rules.
func (t *table) queueFrame(conn *nftables.Conn) error {
	t.revisionNumber, t.checksum, t.uplinkNames = rand.Uint32(), 0, nil
	t.uses, t.ruleCounts = map[pickChain]int{}, map[string]int{}
	uplinks, err := t.readLinks()
	if err != nil {
		return err
	}
	for _, set := range append(t.written(), t.revision, t.lease, t.reached, t.probes) {
		err = errors.Join(err, conn.AddSet(set, nil))
	}
	t.addChains(conn, t.fixedChains()...)
	conn.FlushSet(t.revision)
	conn.FlushSet(t.uplinks)
	return errors.Join(err, conn.SetAddElements(t.revision, []nftables.SetElement{t.revisionElement()}), t.queue(conn, uplinks))
}

// finish adds what some kernels are built without, and do without.
func (t *table) finish() {
	if t.Use(t.addTimeouts) == nil {
		t.ruleCounts[translateChain]++
	}
}

// replace gives the lease last. Until then a table too large for one transaction has no
// effect, and a client's next try finds it whole.
func (t *table) replace(all rules) error {
	first := true
	for tx, last := range t.transactions(newRules(), all, all.addresses()) {
		memory.Pace()
		err := t.Use(func(conn *nftables.Conn) (err error) {
			if first {
				t.Empty(conn)
				err = t.queueFrame(conn)
			}
			err = errors.Join(err, t.queue(conn, tx))
			if last {
				err = errors.Join(err, t.queueLease(conn))
			}
			return err
		})
		if err != nil {
			return err
		}
		first = false
	}
	t.finish()
	return nil
}

// adopt replaces the chains, which may be another release's, in one transaction.
func (t *table) adopt(inherited rules) error {
	err := t.Use(func(conn *nftables.Conn) error {
		chains, err := conn.ListChainsOfTableFamily(t.Family)
		if err != nil {
			return err
		}
		conn.FlushTable(t.Table.Table)
		err = errors.Join(t.queueFrame(conn), t.queueLease(conn))
		for tx := range t.transactions(newRules(), inherited, inherited.addresses()) {
			t.queueChains(conn, tx)
		}
		for _, chain := range chains {
			if chain.Table.Name == tableName && t.ruleCounts[chain.Name] == 0 {
				conn.DelChain(&nftables.Chain{Table: t.Table.Table, Name: chain.Name})
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	t.finish()
	return t.audit()
}

func (t *table) update(before, after rules, changed []address) error {
	for tx := range t.transactions(before, after, changed) {
		memory.Pace()
		if err := t.commit(tx); err != nil {
			return err
		}
	}
	return nil
}
