package jobconfig

import (
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coredns/coredns/plugin/pkg/reuseport"
)

// busyNode has a program on port 53 of some addresses, for a time. It answers as its kind does.
type busyNode struct {
	fakeNode
	addressesInUse, kind string
	until                time.Time
}

func (n *busyNode) inUse(address netip.AddrPort) bool {
	return address.Port() == 53 && strings.Contains(n.addressesInUse, address.Addr().String()) && time.Now().Before(n.until)
}

func (n *busyNode) runsThisJob(address netip.AddrPort) (runs, certain bool) {
	return n.inUse(address) && n.kind == "job", !n.inUse(address) || n.kind != "silent"
}

func TestOnlyTheDefaultBindGivesWay(t *testing.T) {
	const loopback, both, remote = "127.0.0.1", "127.0.0.1 10.0.0.11", "10.0.0.2"
	const gaveWay, tookBoth = "bind 10.0.0.11 forward [127.0.0.1] capture [127.0.0.1]", "bind 127.0.0.1 10.0.0.11 forward [10.0.0.2] capture [10.0.0.2]"
	for _, test := range []struct {
		name, inUse, kind                  string
		lasts, waits                       time.Duration
		nameservers, last, bind, variables string
		want                               string
	}{
		{name: "nothing there", nameservers: remote, want: tookBoth},
		{name: "a resolver", inUse: loopback, lasts: time.Hour, nameservers: loopback, want: gaveWay},
		{name: "a silent one", inUse: loopback, kind: "silent", lasts: time.Hour, waits: stopTime, nameservers: loopback, want: gaveWay},
		{name: "one that would lead back", inUse: loopback, lasts: time.Hour, nameservers: remote + " " + loopback,
			want: "bind 10.0.0.11 forward [10.0.0.2] capture [10.0.0.2]"},
		{name: "one that is yet to start", nameservers: loopback, last: loopback, want: gaveWay},
		{name: "one that upstreams has replaced", nameservers: loopback, last: loopback, variables: `"upstreams":["10.0.0.2"]`, want: tookBoth},
		{name: "a node that asks the job there", nameservers: loopback, last: remote, want: tookBoth},
		{name: "the last server", inUse: both, kind: "job", lasts: time.Second, waits: time.Second, nameservers: remote, want: tookBoth},
		{name: "its last socket", inUse: loopback, kind: "silent", lasts: time.Second, waits: time.Second, nameservers: remote, want: tookBoth},
		{name: "a resolver on all addresses", inUse: both, lasts: time.Hour, nameservers: loopback, want: "another program listens on port 53 of 10.0.0.11"},
		{name: "and another port", inUse: both, lasts: time.Hour, nameservers: loopback, variables: `"port":1053`,
			want: "bind 127.0.0.1 10.0.0.11 forward [127.0.0.1] capture [127.0.0.1]"},
		{name: "a given bind", inUse: loopback, lasts: time.Hour, nameservers: loopback, bind: both, want: "another program listens on port 53 of 127.0.0.1"},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				last := filepath.Join(t.TempDir(), "Corefile.good")
				t.Setenv("COREDNS_LAST_GOOD", last)
				task{T: t}.write(last, ".:53 {\nforward . "+test.last+"\n}\n")
				began, d := time.Now(), newDefaults(nil)
				node := &busyNode{d.node.(fakeNode), test.inUse, test.kind, began.Add(test.lasts)}
				d.node = node
				load := func() string {
					k := newTask(t, strings.TrimSuffix(`"driver":"raw_exec", "upstreams":null,`+test.variables, ","))
					k.write("resolv.conf", "nameserver "+strings.ReplaceAll(test.nameservers, " ", "\nnameserver "))
					if k.Bind = strings.Fields(test.bind); test.bind == "" {
						k.Bind, k.BindIfFree = []string{"10.0.0.11"}, loopback
					}
					if err := d.apply(k.Variables, nil); err != nil {
						if strings.Contains(k.LastResort(k.dir), "bind "+loopback) {
							t.Error("the last resort takes the resolver's address")
						}
						return err.Error()
					}
					return textOf(k.blocks()[0].Tokens["bind"]) + " forward [" + words(k.Upstreams) + "] capture [" + words(k.captured) + "]"
				}
				got := load()
				if !strings.HasPrefix(got, test.want) || time.Since(began) != test.waits {
					t.Fatalf("after %s\n got %s\nwant %s", time.Since(began), got, test.want)
				}
				if !strings.HasPrefix(got, "bind") {
					return
				}
				for _, node.addressesInUse = range []string{both, ""} {
					node.kind, node.until = "", began.Add(time.Hour)
					if reloaded := load(); reloaded != got {
						t.Errorf("with %q in use, a reload gives %s", node.addressesInUse, reloaded)
					}
				}
			})
		})
	}
}

// CoreDNS could bind such an address, and would get a part of its queries.
func TestAnAddressIsInUseEvenIfItsProgramSharesIt(t *testing.T) {
	socket, err := reuseport.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	taken := netip.MustParseAddrPort(socket.LocalAddr().String())
	if free := netip.AddrPortFrom(taken.Addr(), 0); !newNode().inUse(taken) || newNode().inUse(free) {
		t.Errorf("want %s in use, and %s not", taken, free)
	}
}
