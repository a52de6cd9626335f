package bridges

import (
	"fmt"
	"net/netip"
	"testing"
)

func TestLinksAreToldApart(t *testing.T) {
	at := func(address string) []netip.Prefix { return []netip.Prefix{netip.MustParsePrefix(address)} }
	links := Links{
		{Name: "lo", Kind: "device", Addresses: at("127.0.0.1/8")},
		{Name: "eth0", Kind: "veth", Default: true, Addresses: at("10.0.0.11/32")},
		{Name: "eth1", Kind: "veth", Addresses: at("10.1.0.11/24")},
		{Name: "wg0", Kind: "wireguard", Addresses: at("10.2.0.1/24")},
		{Name: "lan", Kind: "bridge", Index: 1, Addresses: at("10.3.0.1/24")},
		{Name: "eno1", Kind: "device", Master: 1},
		{Name: "tasks", Kind: "bridge", Index: 2, Addresses: at("172.26.64.1/20")},
		{Name: "veth1", Kind: "veth", Master: 2},
		{Name: "podman0", Kind: "bridge", Index: 3, Addresses: at("10.88.0.1/16")},
		{Name: "docker0", Kind: "bridge", Index: 4, Addresses: at("172.17.42.1/16")},
		{Name: "overlay", Kind: "bridge", Index: 5, Addresses: at("10.32.0.1/12")},
		{Name: "vxlan0", Kind: "vxlan", Master: 5},
		{Name: "lxdbr0", Kind: "bridge", Index: 6, Addresses: at("10.4.0.1/24")},
		{Name: "joined", Kind: "bridge", Index: 7, Addresses: at("10.5.0.11/24")},
		{Name: "ptp", Kind: "veth", Addresses: at("10.6.0.1/32")},
	}
	for _, row := range [][2]string{
		{fmt.Sprint(links.Subnets()), "[10.88.0.0/16 172.17.0.0/16 172.26.64.0/20]"},
		{fmt.Sprint(links.Uplinks()), "[eno1 eth0 eth1 lan lxdbr0 vxlan0 wg0]"},
		{fmt.Sprint(links.IsBroadcast(netip.MustParseAddr("10.1.0.255"))), "true"},
		{fmt.Sprint(links.IsBroadcast(netip.MustParseAddr("10.88.0.255")), links.IsBroadcast(netip.MustParseAddr("10.0.0.11"))), "false false"},
	} {
		if row[0] != row[1] {
			t.Errorf("got %s, want %s", row[0], row[1])
		}
	}
}
