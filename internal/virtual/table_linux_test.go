package virtual

import (
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/corednsnomad/coredns-nomad/internal/nft"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// isolated runs the test in a network namespace of its own, where all of 10.0.0.0/8 is local.
func isolated(t *testing.T) bool {
	t.Parallel()
	if !rig.Isolated(t) {
		return false
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	rig.Must(t, err)
	defer func() { _ = unix.Close(socket) }()
	request, err := unix.NewIfreq("lo:1")
	rig.Must(t, err)
	rig.Must(t, request.SetInet4Addr([]byte{10, 0, 0, 1}))
	rig.Must(t, unix.IoctlIfreq(socket, unix.SIOCSIFADDR, request))
	return true
}

// serve answers every byte, over TCP and UDP, with its own address.
func serve(t *testing.T, addresses ...string) {
	for _, address := range addresses {
		tcp, err := net.Listen("tcp", address)
		rig.Must(t, err)
		udp, err := net.ListenPacket("udp", address)
		rig.Must(t, err)
		t.Cleanup(func() { rig.Must(t, errors.Join(tcp.Close(), udp.Close())) })
		go func() {
			for conn, err := tcp.Accept(); err == nil; conn, err = tcp.Accept() {
				go answerBytes(conn, address)
			}
		}()
		go func() {
			for _, from, err := udp.ReadFrom([]byte{0}); err == nil; _, from, err = udp.ReadFrom([]byte{0}) {
				_, _ = udp.WriteTo([]byte(address), from)
			}
		}()
	}
}

func answerBytes(conn net.Conn, address string) {
	defer conn.Close()
	for _, err := conn.Read([]byte{0}); err == nil; _, err = conn.Read([]byte{0}) {
		_, _ = io.WriteString(conn, address)
	}
}

func ask(conn net.Conn) (string, error) {
	_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
	if _, err := conn.Write([]byte{0}); err != nil {
		return "", err
	}
	reply := make([]byte, 64)
	n, err := conn.Read(reply)
	return string(reply[:n]), err
}

// reach returns who answers a new connection, or "refused".
func reach(network string, address netip.Addr, port uint16) string {
	conn, err := net.DialTimeout(network, netip.AddrPortFrom(address, port).String(), time.Minute)
	who := ""
	if err == nil {
		defer conn.Close()
		who, err = ask(conn)
	}
	switch {
	case errors.Is(err, unix.ECONNREFUSED), errors.Is(err, unix.EPERM): // The node's own UDP is told at once.
		return "refused"
	case err != nil:
		return err.Error()
	}
	return who
}

func awaitReach(t *testing.T, r *Router, name string, port uint16, want string) (address netip.Addr) {
	t.Helper()
	rig.Eventually(t, func() error {
		address, _, _ = r.Address(partsOf(name))
		if got := reach("tcp", address, port); got != want {
			return fmt.Errorf("%s:%d reaches %s, want %s: %q", name, port, got, want, r.Explain(partsOf(name)))
		}
		return nil
	})
	return address
}

func TestKernelSendsConnectionsAsPlanned(t *testing.T) {
	if !isolated(t) {
		return
	}
	serve(t, "10.0.0.1:2001", "10.0.0.2:2002", "0.0.0.0:7")
	w := newWorld(t, "")
	w.register(
		serviceOf("db", "10.0.0.1:2001"),
		serviceOf("tied", "10.0.0.1:2001 dns.port=80", "10.0.0.2:2002 dns.port=443"),
		serviceOf("syslog", "10.0.0.1:2001 alloc=a dns.port=514/tcp", "10.0.0.2:2002 alloc=a dns.port=514/udp"),
		serviceOf("weighted", "10.0.0.1:2001 dns.weight=3", "10.0.0.2:2002"),
		serviceOf("v6", "[fd00::1]:80"))
	r, _ := w.start(newTable(testRange), testRange)
	db, tied, v6 := awaitReach(t, r, "db", 1, "10.0.0.1:2001"), awaitReach(t, r, "tied", 80, "10.0.0.1:2001"), awaitReach(t, r, "v6", 7, "refused")
	for _, network := range []string{"tcp", "udp"} {
		expect(t, network+" to any port", reach(network, db, 65535), "10.0.0.1:2001")
		expect(t, network+" to a tied port", reach(network, tied, 443), "10.0.0.2:2002")
		expect(t, network+" to another port", reach(network, tied, 7), "refused")
		expect(t, network+" with no instance", reach(network, v6, 7), "refused")
		expect(t, network+" to an unassigned address", reach(network, testRange.Addr().Next(), 7), "refused")
	}
	expect(t, "a port for each protocol", reach("udp", awaitReach(t, r, "syslog", 514, "10.0.0.1:2001"), 514), "10.0.0.2:2002")
	expect(t, "outside the range", reach("tcp", testRange.Addr().Prev(), 7), "0.0.0.0:7")

	weighted, _, _ := r.Address(partsOf("weighted"))
	counts := map[string]int{}
	for range 1000 {
		counts[reach("tcp", weighted, 80)]++
	}
	// Seven standard deviations.
	if light := counts["10.0.0.2:2002"]; len(counts) != 2 || light < 154 || light > 346 {
		t.Errorf("weights of 3 and 1 gave %v", counts)
	}
}

func TestKernelRefusesNoConnectionDuringChangesAndRestarts(t *testing.T) {
	if !isolated(t) {
		return
	}
	endpoints := []string{"10.0.0.1:2001", "10.0.0.2:2002", "10.0.0.3:2003"}
	serve(t, endpoints...)
	w := newWorld(t, "")
	w.register(serviceOf("db", endpoints[0]))
	r, stop := w.start(newTable(testRange), testRange)
	db := awaitReach(t, r, "db", 80, endpoints[0])

	var done atomic.Bool
	var load sync.WaitGroup
	defer load.Wait()
	defer done.Store(true)
	load.Go(func() {
		for !done.Load() {
			if got := reach("tcp", db, 80); !slices.Contains(endpoints, got) {
				t.Errorf("a connection got %s", got)
			}
			time.Sleep(200 * time.Microsecond) // Or the ports would run out.
		}
	})
	for round := range 30 {
		w.register(serviceOf("db", endpoints...))
		awaitReach(t, r, "db", 80, endpoints[round%3])
		stop()
		w.register(serviceOf("db", endpoints[(round+1)%3]))
		r, stop = w.start(newTable(testRange), testRange)
		if address, problem, _ := r.Address(partsOf("db")); address != db {
			t.Fatalf("a new router begins with %v: %s", address, problem)
		}
		rig.Eventually(t, func() error {
			if lines := r.Explain(partsOf("db")); !strings.HasSuffix(lines[1], endpoints[(round+1)%3]+" (100%)") {
				return fmt.Errorf("%q", lines)
			}
			return nil
		})
	}
}

func randomRule(random *rand.Rand, at address) rule {
	long := strings.Repeat("s", 1+random.IntN(63))
	made := rule{address: at, holder: called(long + "." + long + "@" + long)}
	switch random.IntN(8) {
	case 0:
		return rule{address: at}
	case 1:
		made.reservedUntil = unixTime(1800000000 + random.IntN(9))
		return made
	}
	made.plan = &plan{}
	for _, p := range [][]port{{anyPort}, {anyPort, {80, 0}}, {{53, tcp}, {53, udp}}, {{80, 0}, {443, 0}}}[random.IntN(4)] {
		var slots []target
		for range random.IntN(5) {
			slots = append(slots, targetAt(fmt.Sprintf("10.0.0.%d:2000", random.IntN(3))))
		}
		if len(slots) > 0 {
			made.plan.routes = append(made.plan.routes, route{p, slots})
		}
	}
	return made
}

func TestKernelHoldsWhatWasWritten(t *testing.T) {
	if !isolated(t) {
		return
	}
	const addresses = 3 * elementsPerMessage
	random, ours, written := rand.New(rand.NewPCG(1, 2)), newTable(testRange), newRules()
	defer ours.close()
	rig.Must(t, ours.replace(written))
	fixedChains := len(ours.ruleCounts)
	for round, size := range []int{addresses, 1, 2, 5, 20, 1, addresses, 3, 0} {
		after, changed := written.clone(), []address{}
		for _, n := range random.Perm(addresses)[:size] {
			next := randomRule(random, addressOf(testRange.Addr())+address(n))
			if after.Set(next); next.free() {
				after.Delete(next)
			}
			changed = append(changed, next.address)
		}
		if size == 0 {
			after, changed = newRules(), written.addresses()
		}
		rig.Must(t, ours.update(written, after, changed))
		written = after

		read, live, err := ours.read(math.MaxInt)
		rig.Must(t, errors.Join(err, ours.checkFrame(), ours.audit()))
		same := func(a, b rule) bool { return a.address == b.address && a.sameHolder(b) && a.routes().equal(b.routes()) }
		if !live || !slices.EqualFunc(read.Items(), written.Items(), same) {
			t.Fatalf("round %d: read %d rules that are not the %d written", round, read.Len(), written.Len())
		}
		switch round {
		case 3:
			rig.Must(t, ours.adopt(read))
		case 4:
			rig.Must(t, ours.replace(read))
		}
	}
	ours.renewAt = time.Time{}
	rig.Must(t, ours.maintain())
	chains, err := new(nftables.Conn).ListChains()
	rig.Must(t, err)
	expect(t, "chains of an empty table", len(chains), fixedChains)
}

func TestKernelRulesComeBackAndGoOnlyWhenUnused(t *testing.T) {
	if !isolated(t) {
		return
	}
	serve(t, "10.0.0.1:2001")
	w := newWorld(t, "")
	RemoveRules(w)
	expect(t, "lines logged with no table", len(w.logged), 0)

	w.register(serviceOf("db", "10.0.0.1:2001"))
	r, stop := w.start(newTable(testRange), testRange)
	db := awaitReach(t, r, "db", 80, "10.0.0.1:2001")
	other, ours := &nftables.Conn{}, newTable(testRange)
	for _, damage := range []func(){
		other.FlushRuleset,
		func() { other.FlushTable(ours.Table.Table) },
		func() { other.FlushChain(&nftables.Chain{Table: ours.Table.Table, Name: "services-1"}) },
		func() { other.FlushSet(ours.mapsFor(anyPort).sizes) },
		func() { other.FlushSet(ours.mapsFor(anyPort).slots) },
		func() { other.FlushSet(ours.lease) },
		func() { rig.Must(t, ours.replace(newRules())) },
	} {
		damage()
		rig.Must(t, other.Flush())
		awaitReach(t, r, "db", 80, "10.0.0.1:2001")
	}

	other.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "theirs"})
	rig.Must(t, other.Flush())
	RemoveRules(w)
	stop()
	expect(t, "after the router has stopped", reach("tcp", db, 80), "10.0.0.1:2001")
	expect(t, "removals beside a router", w.countLogged("Removed"), 0)
	RemoveRules(w)
	tables, err := other.ListTables()
	if err != nil || len(tables) != 1 || tables[0].Name != "theirs" {
		t.Errorf("after the removal: %v, %v", tables, err)
	}
}

// An operator's saved ruleset has our table, and is loaded when the node starts.
func TestTableFromBeforeARebootIsNotInherited(t *testing.T) {
	if !isolated(t) {
		return
	}
	saved := newRules()
	saved.Set(rule{address: firstCandidate("db"), holder: called("db"), plan: &plan{routes: routes{{anyPort, []target{targetAt("172.26.64.2:5432")}}}}})
	earlier := newTable(testRange)
	defer earlier.close()
	for boot, problem := range map[string]string{earlier.boot: "", "an-earlier-boot": problemNotYet} {
		earlier.boot = boot
		rig.Must(t, earlier.replace(saved))
		rig.Must(t, earlier.update(saved, saved, nil))
		_, got, _ := newRouter(Options{Range: testRange}, newTable(testRange)).Address(partsOf("db"))
		expect(t, "with a table of the boot "+boot, got, problem)
	}
}

func TestKernelLocatesTheOtherPortsIfOneProbeIsLost(t *testing.T) {
	if !isolated(t) {
		return
	}
	ours, firewall := newTable(testRange), nft.NewTable("firewall")
	defer ours.close()
	defer firewall.Close()
	rig.Must(t, ours.replace(newRules()))
	rig.Must(t, firewall.Use(func(conn *nftables.Conn) error {
		firewall.Empty(conn)
		firewall.AddChains(conn, nft.Chain{Name: "raw", Type: nftables.ChainTypeFilter, Hook: nftables.ChainHookOutput, Priority: *nftables.ChainPriorityRaw, Rules: []nft.Rule{
			nft.Join(nft.DestinationPort(nft.First), nft.Equals([]byte{0, 1}), nft.Drop()),
		}})
		return nil
	}))
	open := targetAt("10.0.0.1:2")
	found, err := ours.locate([]target{targetAt("10.0.0.1:1"), open})
	if len(found) != 1 || found[open] != open || !strings.Contains(fmt.Sprint(err), "10.0.0.1:1 did not pass") {
		t.Errorf("got %v, %v", found, err)
	}
}

func TestRangeMustNotOverlapTheNodesNetworks(t *testing.T) {
	if !isolated(t) {
		return
	}
	rig.Must(t, Check(netip.MustParsePrefix("244.0.0.0/6")))
	if tables, err := new(nftables.Conn).ListTables(); len(tables) > 0 || err != nil {
		t.Errorf("after a check, the tables are %v: %v", tables, err)
	}
	err := Check(testRange)
	if err == nil || !strings.Contains(err.Error(), "overlaps this node's network 10.0.0.1/8") {
		t.Errorf("got %v", err)
	}
}
