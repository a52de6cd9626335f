package jobconfig

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/allow"
	"github.com/corednsnomad/coredns-nomad/internal/cache"
	"github.com/corednsnomad/coredns-nomad/internal/capture"
	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/metrics"
)

// writeOutside writes the server blocks for the names that are not Nomad's, but none for a
// zone that is taken. Each block that forwards also gets the guards.
func (v *Variables) writeOutside(t *text, taken []string, guards ...string) {
	v.writeHosts(t)
	block := func(zone string, resolvers []string, more ...string) {
		resolvers = slices.DeleteFunc(distinct(resolvers), v.listensAt)
		t.block(v.keys(zone), func() {
			t.verbatim(metrics.Directive + " {$NOMAD_ADDR_metrics}")
			if zone == "." {
				t.verbatim(config.RootDirective)
			}
			if len(resolvers) == 0 {
				t.verbatim("import listen", allow.Directive)
				return
			}
			t.verbatim("import job")
			t.verbatim(more...)
			writeForward(t, resolvers)
		})
	}
	zones := v.forwardZones()
	for _, zone := range sortedKeys(zones) {
		if !slices.Contains(taken, zone) {
			block(zone, zones[zone], guards...)
		}
	}
	// systemd-resolved picks a resolver for each name, or asks several, and its choice must stand.
	if v.stub.IsValid() {
		for _, resolver := range v.Upstreams {
			if address := endpoint(resolver); capture.CheckResolver(address) == nil {
				block(".", []string{resolver}, capture.SentToDirective+" "+address.Addr().String())
			}
		}
	}
	block(".", v.Upstreams, guards...)
}

// writeForward treats several resolvers as glibc treats those of resolv.conf: each is
// asked only if all before it have failed, since a later one may lack the private names.
func writeForward(t *text, resolvers []string) {
	// forward starts no attempt after 5 s, and must get to the third resolver.
	timeout := 4 * time.Second
	if len(resolvers) > 2 {
		timeout /= 2
	}
	t.linef("%s %s", cache.Directive, endpoint(resolvers[0]))
	t.block("forward . "+words(resolvers), func() {
		t.verbatim("policy sequential", "failover SERVFAIL REFUSED NOTIMP")
		t.linef("read_timeout %s", timeout)
		// A resolver with no way to the Internet is silent if it is asked to recurse for the root.
		t.verbatim("health_check 0.5s no_rec", "max_fails 1")
	})
}

func (v *Variables) writeHosts(t *text) {
	if len(v.Hosts) == 0 {
		return
	}
	var names, entries []string
	for _, name := range sortedKeys(v.Hosts) {
		names = append(names, dns.CanonicalName(name))
		entries = append(entries, v.Hosts[name]+" "+dns.CanonicalName(name))
	}
	names = distinct(names)
	t.block(v.keys(names...), func() {
		t.verbatim("import job")
		// Names below these go on to the other blocks.
		t.block("view hosts", func() { t.linef("expr name() in ['%s']", strings.Join(names, "', '")) })
		t.block("hosts /dev/null", func() { t.verbatim(append(entries, "ttl 30", "reload 0")...) })
	})
}

// forwardZones is Forward with each zone once, however it is spelled.
func (v *Variables) forwardZones() map[string][]string {
	zones := map[string][]string{}
	for _, spelling := range sortedKeys(v.Forward) {
		zone := dns.CanonicalName(spelling)
		zones[zone] = append(zones[zone], v.Forward[spelling]...)
	}
	return zones
}

func (v *Variables) checkForwardZones(nomadZones []string) error {
	forwarded := v.forwardZones()
	for _, zone := range nomadZones {
		if forwarded[zone] != nil {
			return fmt.Errorf("forward has the zone %q, which the job answers itself", zone)
		}
	}
	return nil
}

// checkResolvers finds the loops that the loop plugin misses, which asks only the first resolver.
func (v *Variables) checkResolvers() error {
	resolvers := slices.Clone(v.Upstreams)
	for _, zone := range sortedKeys(v.Forward) {
		resolvers = append(resolvers, v.Forward[zone]...)
	}
	if at := slices.IndexFunc(resolvers, v.listensAt); at >= 0 {
		return fmt.Errorf("the resolver %s in upstreams or forward is this server itself, so queries would loop", resolvers[at])
	}
	return nil
}

func (v *Variables) listensAt(resolver string) bool {
	return slices.Contains(v.listeners(), endpoint(resolver))
}

// endpoint takes IP or IP:PORT.
func endpoint(resolver string) netip.AddrPort {
	if ip, err := netip.ParseAddr(resolver); err == nil {
		return netip.AddrPortFrom(ip, 53)
	}
	address, _ := netip.ParseAddrPort(resolver)
	return address
}

func (v *Variables) listeners() []netip.AddrPort { return v.listenersOn(v.Bind...) }

// listenersOn also takes an interface, or the address that means all of them.
func (v *Variables) listenersOn(bind ...string) (own []netip.AddrPort) {
	for _, bound := range bind {
		ip, err := netip.ParseAddr(bound)
		addresses := []netip.Addr{ip}
		if ip.IsUnspecified() {
			addresses = capture.OwnAddresses()
		} else if err != nil {
			link, _ := net.InterfaceByName(bound)
			networks, _ := link.Addrs() // None for nil.
			addresses = capture.AddressesIn(networks)
		}
		for _, ip := range addresses {
			own = append(own, netip.AddrPortFrom(ip, v.Port))
		}
	}
	return own
}
