package capture

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"syscall"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/corednsnomad/coredns-nomad/internal/nft"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// exemptGroup is the ID of the group whose queries are not captured. Neither Debian nor systemd gives it to anybody.
const exemptGroup = 65530

// Exempt keeps the process's own queries from being captured, by changing its group. A
// mark would not do, since the sockets are those of other plugins.
func Exempt() error {
	if !nft.Permitted() {
		return errors.New("capture needs the capability CAP_NET_ADMIN, to write nftables rules")
	}
	if os.Getgid() == exemptGroup {
		return nil
	}
	// The process keeps the right to the files of its former group.
	groups, err := os.Getgroups()
	if err == nil {
		err = errors.Join(syscall.Setgroups(append(groups, os.Getgid())), syscall.Setgid(exemptGroup))
	}
	if err != nil {
		return errors.New("capture needs the capability CAP_SETGID, to tell its own queries from those of tasks")
	}
	return nil
}

// RemoveRules ends the lease of an earlier Capturer on this node, unless that is running.
// Where there is none, or no right to look, it does and says nothing.
func RemoveRules(log registry.Logger) {
	if !nft.Permitted() {
		return
	}
	switch tried, err := nft.NewTable(tableName).Remove(); {
	case err != nil:
		log.Warningf("Cannot remove the nftables table %q, which may capture queries for %s more: %v", tableName, leaseTime, err)
	case tried:
		log.Infof("Removed the nftables table %q, since the option capture is not set", tableName)
	}
}

// capturedDestination returns where a flow was going. It is not valid unless our rules have translated the flow.
func capturedDestination(protocol uint8, client, server netip.AddrPort) netip.Addr {
	if os.Getgid() != exemptGroup || !client.Addr().Is4() {
		return netip.Addr{}
	}
	flow, err := nft.FindFlow(protocol, client, server)
	if err != nil && !errors.Is(err, unix.ENOENT) {
		unreadFlows.Do(func() {
			clog.NewWithPlugin("nomad").Errorf("Cannot tell which resolver a captured query was sent to, so it goes to the first: %v", err)
		})
	}
	if flow.Zone < firstZone || flow.Zone >= firstZone+zones {
		return netip.Addr{}
	}
	return flow.Asked.Addr()
}

var unreadFlows = rate.Sometimes{Interval: time.Minute}

// table is the kernel of Linux.
type table struct {
	*nft.Table
	sets
	// counts has the number of rules in each chain, as last written.
	counts map[string]int
}

func openKernel() (kernel, error) { return newTable(tableName), Exempt() }

func newTable(name string) *table {
	t := &table{Table: nft.NewTable(name)}
	t.leased = &nftables.Set{Table: t.Table.Table, Name: "leased", KeyType: nftables.TypeIPAddr, HasTimeout: true}
	t.connections = &nftables.Set{Table: t.Table.Table, Name: "connections", KeyType: nftables.TypeInetService, HasTimeout: true, Dynamic: true}
	ingresses := func(name string) *nftables.Set {
		key := nftables.MustConcatSetType(nftables.TypeIFName, nftables.TypeInetProto)
		return &nftables.Set{Table: t.Table.Table, Name: name, KeyType: key, HasTimeout: true, Dynamic: true}
	}
	t.sent, t.arrived = ingresses("sent"), ingresses("arrived")
	return t
}

// tryRules writes them with no lease, and beside those that may be in use.
func tryRules(r rules) error {
	t := newTable(tableName + "-trial")
	err := t.write(r)
	if _, unremoved := t.Remove(); err != nil || unremoved != nil {
		return fmt.Errorf("the kernel refuses the nftables rules of capture: %w", errors.Join(err, unremoved))
	}
	return nil
}

func (t *table) close() { t.Close() }

func (t *table) remove() error {
	_, err := t.Remove()
	return err
}

func (t *table) write(r rules) error {
	if err := t.Lock(); err != nil {
		return err
	}
	err := t.Use(func(conn *nftables.Conn) error {
		conn.AddTable(t.Table.Table)
		seconds := uint32(flowTimeout / time.Second)
		conn.AddObj(&nftables.NamedObj{Table: t.Table.Table, Name: flowTimeouts, Type: nftables.ObjTypeCtTimeout, Obj: &expr.CtTimeout{
			L3Proto: unix.NFPROTO_IPV4, L4Proto: unix.IPPROTO_UDP,
			Policy: expr.CtStatePolicyTimeout{expr.CtStateUDPUNREPLIED: seconds, expr.CtStateUDPREPLIED: seconds},
		}})
		return errors.Join(conn.AddSet(t.leased, nil), conn.AddSet(t.connections, nil), conn.AddSet(t.sent, nil), conn.AddSet(t.arrived, nil))
	})
	if err != nil {
		return err
	}
	chains := r.chains(t.sets)
	t.counts = map[string]int{}
	for _, chain := range chains {
		if len(chain.Rules) > 0 {
			t.counts[chain.Name] = len(chain.Rules)
		}
	}
	return t.ReplaceRules(chains...)
}

func (t *table) intact() bool {
	counts, err := t.CountRules()
	return err == nil && maps.Equal(counts, t.counts)
}

func (t *table) lease(resolvers []netip.Addr, duration time.Duration) error {
	var elements []nftables.SetElement
	for _, ip := range resolvers {
		elements = append(elements, nftables.SetElement{Key: ip.AsSlice(), Timeout: duration})
	}
	return t.Use(func(conn *nftables.Conn) error {
		conn.FlushSet(t.leased)
		return conn.SetAddElements(t.leased, elements)
	})
}

// arrivals reads the sets in the packet's order, so that one which is on its way counts as arrived.
func (t *table) arrivals() (sent, arrived map[ingress]bool, err error) {
	read := func(set *nftables.Set, into map[ingress]bool) error {
		return t.EachElement(set, func(element nftables.SetElement) error {
			into[ingress{unix.ByteSliceToString(element.Key[:unix.IFNAMSIZ]), element.Key[unix.IFNAMSIZ]}] = true
			return nil
		})
	}
	sent, arrived = map[ingress]bool{}, map[ingress]bool{}
	return sent, arrived, errors.Join(read(t.sent, sent), read(t.arrived, arrived))
}
