package nft

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

func TestLockHasOneHolderWhoMustAdministerTheNetwork(t *testing.T) {
	t.Parallel()
	if !rig.Isolated(t) {
		return
	}
	first, second, other := NewTable("ours"), NewTable("ours"), NewTable("other")
	unprivileged := make(chan error)
	go func() {
		runtime.LockOSThread() // Capabilities are a thread's, and this one ends with the goroutine.
		var none [2]unix.CapUserData
		if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
			t.Error(err)
		}
		unprivileged <- second.Lock()
	}()
	if err := <-unprivileged; err == nil {
		t.Fatal("the lock was taken without any capability")
	}
	rig.Must(t, first.Lock())
	rig.Must(t, other.Lock())
	if err := second.Lock(); err == nil || !strings.Contains(err.Error(), "another process") {
		t.Errorf("beside the holder: %v", err)
	}
	rig.Must(t, first.Use(func(conn *nftables.Conn) error { first.Empty(conn); return nil }))
	if tried, _ := second.Remove(); tried {
		t.Error("the table was removed under its holder")
	}
	first.Close()
	tried, err := second.Remove()
	if exists, _ := first.Exists(); !tried || err != nil || exists {
		t.Errorf("after its holder: tried %v, %v, exists %v", tried, err, exists)
	}
}

func TestTableIsReadBack(t *testing.T) {
	t.Parallel()
	if !rig.Isolated(t) {
		return
	}
	table := NewTable("ours")
	lease := &nftables.Set{Table: table.Table, Name: "lease", KeyType: nftables.TypeIPAddr, HasTimeout: true}
	rig.Must(t, table.Use(func(conn *nftables.Conn) error {
		table.Empty(conn)
		err := conn.AddSet(lease, nil)
		table.AddChains(conn, Chain{Name: "a", Rules: []Rule{Join(DestinationAddress(First), InSet(lease), Goto("b")), Accept()}}, Chain{Name: "b"})
		return err
	}))
	read := func() (all []string) {
		rig.Must(t, table.EachElement(lease, func(element nftables.SetElement) error {
			all = append(all, fmt.Sprintf("%d%s", element.Key, element.Comment))
			return nil
		}))
		return all
	}
	renew := func(timeout time.Duration) {
		element := nftables.SetElement{Key: []byte{10, 0, 0, 1}, Comment: "text", Timeout: timeout}
		rig.Must(t, table.Use(func(conn *nftables.Conn) error { return Renew(conn, lease, element) }))
	}
	renew(time.Hour)
	counts, err := table.CountRules()
	if got := fmt.Sprint(read()); got != "[[10 0 0 1]text]" || err != nil || !maps.Equal(counts, map[string]int{"a": 2}) {
		t.Errorf("read %s and %v, %v", got, counts, err)
	}
	renew(10 * time.Millisecond)
	rig.Eventually(t, func() error {
		if left := read(); len(left) > 0 {
			return fmt.Errorf("%s has not expired", left)
		}
		return nil
	})
}

// trackFlows returns a socket whose flows the kernel tracks.
func trackFlows(t *testing.T) *net.UDPConn {
	t.Helper()
	table := NewTable("ours")
	rig.Must(t, table.Use(func(conn *nftables.Conn) error {
		table.Empty(conn)
		// The kernel tracks flows once a rule asks about them.
		table.AddChains(conn, Chain{Name: "output", Type: nftables.ChainTypeFilter, Hook: nftables.ChainHookOutput, Rules: []Rule{IsInvalid()}})
		return nil
	}))
	sender, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 30000})
	rig.Must(t, err)
	return sender
}

func TestFlowsAreFoundOneAfterAnother(t *testing.T) {
	t.Parallel()
	if !rig.Isolated(t) {
		return
	}
	sender, client := trackFlows(t), netip.MustParseAddrPort("127.0.0.1:30000")
	for port := range uint16(3) {
		server := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.2"), port+1)
		if flow, err := FindFlow(unix.IPPROTO_UDP, client, server); !errors.Is(err, unix.ENOENT) {
			t.Errorf("before the first packet: %+v, %v", flow, err)
		}
		_, err := sender.WriteToUDPAddrPort(nil, server)
		rig.Must(t, err)
		if flow, err := FindFlow(unix.IPPROTO_UDP, client, server); err != nil || flow.Client != client || flow.Asked != server {
			t.Errorf("got %+v, %v", flow, err)
		}
	}
}

func TestForgettingFlowsTakesNoMemoryForEach(t *testing.T) {
	t.Parallel()
	if !rig.Isolated(t) {
		return
	}
	const flows = 20000
	sender := trackFlows(t)
	for port := range uint16(flows) {
		_, err := sender.WriteToUDPAddrPort(nil, netip.AddrPortFrom(netip.MustParseAddr("127.0.0.2"), port+1))
		rig.Must(t, err)
	}
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before, growth, left := heap(), 0, map[uint16]int{}
	rig.Must(t, ForgetFlows(true, func(flow Flow) bool {
		if flow.Asked.Port()%5000 == 0 {
			growth = max(growth, heap()-before)
		}
		return flow.Asked.Port() > 3
	}))
	rig.Must(t, ForgetFlows(true, func(flow Flow) bool {
		left[flow.Asked.Port()]++
		return false
	}))
	if growth == 0 || growth > 10*flows || !maps.Equal(left, map[uint16]int{1: 1, 2: 1, 3: 1}) {
		t.Errorf("the heap grew by %d bytes, and %d flows are left", growth, len(left))
	}
}
