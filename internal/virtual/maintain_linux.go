package virtual

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/google/nftables"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
)

const (
	// leaseFor is how long the rules outlive the last process that kept them: enough for an
	// upgrade, and little for ports to pass to other services.
	leaseFor   = 150 * time.Second
	renewEvery = 10 * time.Second
	// An audit reads every element. It takes one part in auditRate of the time, but is
	// never further apart than longestAuditGap.
	auditRate       = 200
	longestAuditGap = time.Minute
)

var errChanged = errors.New("something else has changed it")

func (t *table) maintain() error {
	if err := t.checkFrame(); err != nil {
		return err
	}
	if time.Now().After(t.auditAt) {
		if err := t.audit(); err != nil {
			return err
		}
	}
	if time.Now().Before(t.renewAt) {
		return nil
	}
	return t.Use(func(conn *nftables.Conn) error {
		// Before Linux 6.2 a chain cannot go in the transaction that removes its last route.
		for chain, routes := range t.uses {
			if routes == 0 {
				conn.DelChain(&nftables.Chain{Table: t.Table.Table, Name: chain.name()})
				delete(t.uses, chain)
				delete(t.ruleCounts, chain.name())
			}
		}
		return t.queueLease(conn)
	})
}

func (t *table) queueLease(conn *nftables.Conn) error {
	t.renewAt = time.Now().Add(renewEvery)
	conn.FlushSet(t.lease)
	return conn.SetAddElements(t.lease, []nftables.SetElement{{Key: t.prefix.Addr().AsSlice(), Timeout: t.leaseFor}})
}

// checkFrame notices a deleted table, missing or added rules, an older listing that was
// loaded from a file, and a lease that has ended.
func (t *table) checkFrame() error {
	counts, err := t.CountRules()
	if err != nil {
		return err
	}
	if !maps.Equal(counts, t.ruleCounts) {
		return errChanged
	}
	revisions, revisionErr := t.elements(t.revision)
	leases, leaseErr := t.elements(t.lease)
	switch err := errors.Join(revisionErr, leaseErr); {
	case err != nil:
		return err
	case len(revisions) != 1 || !bytes.Equal(revisions[0].Key, t.revisionElement().Key):
		return errChanged
	case len(leases) == 0:
		return errors.New("its lease has ended")
	}
	return nil
}

// elements is for a small set.
func (t *table) elements(set *nftables.Set) (all []nftables.SetElement, err error) {
	err = t.EachElement(set, func(element nftables.SetElement) error {
		all = append(all, element)
		return nil
	})
	return all, err
}

// audit notices any element that is not as it was written. It looks again before it says so,
// since the kernel lists a set wrongly while it resizes it.
func (t *table) audit() error {
	for range 3 {
		began := time.Now()
		var checksum uint64
		for _, set := range t.written() {
			err := t.EachElement(set, func(element nftables.SetElement) error {
				memory.Pace()
				checksum += hash(set, element)
				return nil
			})
			if err != nil {
				return fmt.Errorf("reading %s: %w", set.Name, err)
			}
		}
		t.auditAt = time.Now().Add(min(auditRate*time.Since(began), longestAuditGap))
		if checksum == t.checksum {
			return nil
		}
	}
	return errChanged
}
