package main

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/time/rate"

	"github.com/corednsnomad/coredns-nomad/internal/health"
	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/peers"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// promisedServices, of two instances each, must fit. The other limits in this file are at least those of docs/scale.md.
const promisedServices, joining, mostFollowers, tcpClients = 50_000, 20, 588, 380

// registryLoads can be combined, each on top of those before it. The last leaves no room for another.
var registryLoads = []overload{
	{name: "Hostnames", reached: refusalBy(memory.Hostnames), prepare: (*trial).addHostResolver, push: (*trial).registerHostnames},
	{name: "Weights and ports", push: (*trial).registerWeightedPorts},
	{name: "An outside zone, and published names", reached: refusalBy(memory.Publish), prepare: (*trial).fillOutsideZone, push: (*trial).publishNames},
	{name: "Large services", reached: refusalBy(memory.Replies), push: (*trial).replaceLargeServices},
	{name: "Registrations", reached: refusalBy(memory.Records), push: func(t *trial, ctx context.Context) error {
		registerPairs(ctx, t.home, "flood", t.beyond(promisedServices))
		return nil
	}},
}

var clientLoads = []overload{
	{name: "Tracked flows", push: (*trial).openFlows},
	{name: "TCP clients that never read", reached: refusalBy(memory.Connections), prepare: (*trial).registerWide, push: (*trial).leaveRepliesUnread},
	{name: "TCP clients that never ask", reached: refusalBy(memory.Connections), push: (*trial).connectSilently},
	{name: "Ever new subsets", prepare: (*trial).registerTagged, push: (*trial).askForSubsets},
	{name: "The status page", push: (*trial).reloadStatusPage},
	{name: "Queries for a silent resolver", reached: refusalBy(memory.Forward), prepare: (*trial).addSilentResolver, push: (*trial).askSilentResolver},
	{name: "Large outside replies", prepare: (*trial).addWordyResolver, push: (*trial).askWordyResolver},
}

var (
	promisedRegistry = overload{prepare: func(t *trial) { registerPairs(context.Background(), t.home, "default", t.scaled(promisedServices)) }}
	pastOneCore      = overload{prepare: func(t *trial) { t.isSaturated = true }}
	joiningFollowers = overload{name: "Followers at once", push: (*trial).joinAtOnce, reached: (*trial).allHaveJoined}
	manyFollowers    = overload{name: "Followers", push: (*trial).keepJoining, reached: (*trial).tooManyHaveCalled}
	secondCluster    = overload{name: "A second cluster", reached: refusalBy(memory.Records), prepare: func(t *trial) {
		far := nomadtest.NewCluster()
		registerPairs(context.Background(), far, "default", t.beyond(promisedServices/3))
		t.options = append(t.options, "cluster far {", "address "+t.serveFake(far), "}")
	}}
)

func registerPairs(ctx context.Context, cluster *nomadtest.Cluster, namespace string, count int) {
	for s := 0; s < count && ctx.Err() == nil; s++ {
		pair := spreadService(fmt.Sprint("svc-", s), pairSize*(s+1), pairSize)
		cluster.Set(namespace, pair.Key.Service, pair.Registrations...)
	}
}

// repeat does something so many times a second, until that fails or ctx ends.
func repeat(ctx context.Context, perSecond int, do func(n int) error) (err error) {
	pace := rate.NewLimiter(rate.Limit(perSecond), 1+perSecond/100)
	for n := 0; err == nil && pace.Wait(ctx) == nil; n++ {
		err = do(n)
	}
	return err
}

// replaceLargeServices has one that is far too large, and three that just fit and are replaced whole, in turn.
func (t *trial) replaceLargeServices(ctx context.Context) error {
	const limit, count, pause = 30_000, 3, 20 * time.Second
	t.home.Set("flood", "huge", spreadService("huge", 1, t.beyond(limit)).Registrations...)
	for n := 0; ctx.Err() == nil; n++ {
		name := fmt.Sprint("large-", n%count)
		t.home.Set("flood", name, spreadService(name, 1, t.scaled(limit)).Registrations...)
		if n >= count-1 {
			wait.Sleep(ctx, pause)
		}
	}
	return nil
}

// addHostResolver gives each hostname as many addresses as it is sure to keep.
func (t *trial) addHostResolver() {
	t.addResolver("example.net", func(w dns.ResponseWriter, query *dns.Msg) {
		reply, question := new(dns.Msg).SetReply(query), query.Question[0]
		for n := range 8 {
			address := map[uint16]string{dns.TypeA: "A 192.0.2.", dns.TypeAAAA: "AAAA 2001:db8::"}[question.Qtype]
			if record, err := dns.NewRR(fmt.Sprint(question.Name, " 300 ", address, n+1)); err == nil {
				reply.Answer = append(reply.Answer, record)
			}
		}
		_ = w.WriteMsg(reply)
	})
}

func (t *trial) registerHostnames(context.Context) error {
	const perNamespace = 1000
	for namespace := range 1 + t.beyond(2000)/perNamespace {
		var instances []registry.Registration
		for n := range perNamespace {
			instances = append(instances, instanceAt(fmt.Sprintf("host-%d.tenant-%d.example.net", n, namespace)))
		}
		t.home.Set(fmt.Sprint("tenant-", namespace), "external", instances...)
	}
	return nil
}

// registerWeightedPorts asks for the most rules that a registration can.
func (t *trial) registerWeightedPorts(context.Context) error {
	var ports []string
	for port := range 64 {
		ports = append(ports, fmt.Sprint("dns.port=", 1000+port))
	}
	for s := range t.beyond(40) {
		t.home.Set("weighty", fmt.Sprint("svc-", s),
			instanceAt("192.0.2.1", append(slices.Clone(ports), "dns.weight=254")...), instanceAt("192.0.2.2", append(slices.Clone(ports), "dns.weight=255")...))
	}
	return nil
}

// openFlows has the hub's kernel track flows of UDP, for 30 s each, while an instance keeps moving.
func (t *trial) openFlows(ctx context.Context) error {
	const ports, lifetime = 30_000, 30
	sockets := make([]net.PacketConn, 1+t.beyond(20_000)/ports)
	for i := range sockets {
		if err := t.lab.Nodes[0].Do(func() (err error) {
			sockets[i], err = net.ListenPacket("udp", "127.0.0.1:0")
			return err
		}); err != nil {
			return err
		}
		defer sockets[i].Close()
	}
	flows := t.beyond(20_000)
	return repeat(ctx, flows/lifetime, func(n int) error {
		if n%(flows/10) == 0 {
			t.home.Set("default", "restless", instanceAt(fmt.Sprint("192.0.2.", 1+n/(flows/10)%2)))
		}
		n %= flows
		_, err := sockets[n/ports].WriteTo([]byte{0}, &net.UDPAddr{IP: net.IPv4(127, 0, 0, 2), Port: 1 + n%ports})
		return err
	})
}

func (t *trial) fillOutsideZone() {
	for n := range t.beyond(70_000) {
		t.zone = append(t.zone, fmt.Sprintf("host-%d A 192.0.2.1", n))
	}
}

func (t *trial) publishNames(context.Context) error {
	const namesEach = 100
	for s := range t.beyond(5500) / namesEach {
		var tags []string
		for n := range namesEach {
			tags = append(tags, fmt.Sprintf("dns.publish=n%d-%d.flood.%s", s, n, publishedZone))
		}
		t.home.Set("flood", fmt.Sprint("public-", s), instanceAt("192.0.2.1", tags...))
	}
	return nil
}

// registerWide adds a service whose SRV reply fills a message.
func (t *trial) registerWide() {
	t.home.Set("default", "wide", spreadService("wide", 1, 1000).Registrations...)
}

// taggedSize is the number of instances, and of tags, in the service of registerTagged.
const taggedSize = 1000

func (t *trial) registerTagged() {
	tagged := spreadService("tagged", 1, taggedSize).Registrations
	for i := range tagged {
		for n := range 10 {
			tagged[i].Tags = append(tagged[i].Tags, fmt.Sprint("t", (i+n)%taggedSize))
		}
	}
	t.home.Set("default", "tagged", tagged...)
}

// askForSubsets asks for each tag in ever more places, and reads no reply.
func (t *trial) askForSubsets(ctx context.Context) error {
	const seconds = 60
	client, err := t.dialHub(ctx, "udp")
	if err != nil {
		return err
	}
	defer client.Close()
	return repeat(ctx, t.beyond(13_000)/seconds, func(n int) error {
		name := fmt.Sprintf("t%d.tagged.service.default.dc%d.nomad.", n%taggedSize, n/taggedSize)
		return client.WriteMsg(new(dns.Msg).SetQuestion(name, dns.TypeA))
	})
}

// reloadStatusPage asks ten times as often as pages are built, while new services come and go.
func (t *trial) reloadStatusPage(ctx context.Context) error {
	var requests sync.WaitGroup
	defer requests.Wait()
	client := t.lab.Nodes[0].HTTP()
	return repeat(ctx, 10*t.excess, func(n int) error {
		if n%10 == 0 {
			t.home.Set("brief", fmt.Sprint("svc-", n), instanceAt("192.0.2.1"))
			t.home.Set("brief", fmt.Sprint("svc-", n-100))
		}
		requests.Go(func() {
			if reply, err := client.Get("http://" + rig.Loopback(t.statusPort)); err == nil { // Most are refused.
				_ = reply.Body.Close()
			}
		})
		return nil
	})
}

func (t *trial) dialHub(ctx context.Context, network string) (*dns.Conn, error) {
	conn, err := t.lab.Gateway.Dial(ctx, network, t.lab.Nodes[0].IP+":53")
	return &dns.Conn{Conn: conn}, err
}

// keepConnecting holds many TCP connections, and replaces the oldest so many times a second.
func (t *trial) keepConnecting(ctx context.Context, perSecond int, use func(n int, client *dns.Conn)) error {
	var open []*dns.Conn
	defer func() {
		for _, client := range open {
			_ = client.Close()
		}
	}()
	return repeat(ctx, perSecond, func(n int) error {
		if len(open) == t.beyond(tcpClients) {
			_ = open[0].Close()
			open = open[1:]
		}
		dialing, cancel := context.WithTimeout(ctx, 20*time.Millisecond) // The kernel would try again only after a second.
		defer cancel()
		if client, err := t.dialHub(dialing, "tcp"); err == nil {
			open = append(open, client)
			use(n, client)
		}
		return nil
	})
}

func (t *trial) leaveRepliesUnread(ctx context.Context) error {
	const queriesEach = 10
	return t.keepConnecting(ctx, 100, func(_ int, client *dns.Conn) {
		for range queriesEach {
			_ = client.WriteMsg(new(dns.Msg).SetQuestion("wide.service.nomad.", dns.TypeSRV)) // It may have been dropped.
		}
	})
}

// connectSilently has every other client announce a query of the largest size.
func (t *trial) connectSilently(ctx context.Context) error {
	const secondsEach = 3 // For which CoreDNS waits.
	return t.keepConnecting(ctx, t.beyond(tcpClients)/secondsEach, func(n int, client *dns.Conn) {
		_, _ = client.Conn.Write([]byte{0xff, 0xff}[:n%2*2])
	})
}

// addResolver has the job forward a zone to a handler on the gateway.
func (t *trial) addResolver(zone string, handler dns.HandlerFunc) {
	server := &dns.Server{Handler: handler}
	rig.Must(t, t.lab.Gateway.Do(func() (err error) {
		server.PacketConn, err = net.ListenPacket("udp", t.lab.Gateway.IP+":0")
		return err
	}))
	go func() { _ = server.ActivateAndServe() }()
	t.Cleanup(func() { _ = server.PacketConn.Close() })
	t.forward = append(t.forward, fmt.Sprintf("%q=[%q]", zone, server.PacketConn.LocalAddr()))
}

// askNewNames never asks for a name twice, and reads no reply.
func (t *trial) askNewNames(ctx context.Context, zone string, perSecond int) error {
	client, err := t.dialHub(ctx, "udp")
	if err != nil {
		return err
	}
	defer client.Close()
	return repeat(ctx, perSecond, func(n int) error {
		return client.WriteMsg(new(dns.Msg).SetQuestion(fmt.Sprintf("n%d.%s.", n, zone), dns.TypeTXT).SetEdns0(dns.DefaultMsgSize, false))
	})
}

func (t *trial) addSilentResolver() {
	t.addResolver("silent.test", func(dns.ResponseWriter, *dns.Msg) {})
}

func (t *trial) askSilentResolver(ctx context.Context) error {
	const secondsEach = 4
	return t.askNewNames(ctx, "silent.test", t.beyond(500)/secondsEach)
}

// wordyReply is the size of each reply of the wordy resolver.
const wordyReply = 3750

func (t *trial) addWordyResolver() {
	text := slices.Repeat([]string{strings.Repeat("x", 250)}, wordyReply/250)
	t.addResolver("wordy.test", func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		reply.Answer = []dns.RR{&dns.TXT{Hdr: dns.RR_Header{Name: query.Question[0].Name, Rrtype: dns.TypeTXT, Class: dns.ClassINET, Ttl: 3600}, Txt: text}}
		_ = w.WriteMsg(reply)
	})
}

// askWordyResolver offers the cache its excess in 20 s.
func (t *trial) askWordyResolver(ctx context.Context) error {
	return t.askNewNames(ctx, "wordy.test", t.beyond(memory.Limit(jobMemory*mebibyte).Share(memory.Cache))/wordyReply/20)
}

// follow runs one follower of the hub until ctx ends.
func (t *trial) follow(ctx context.Context, c *crowd, loaded func()) {
	options := c.followerOptions(netip.MustParseAddrPort(t.peerAddress), quietLog{benchLog{t}}, sync.OnceFunc(loaded))
	options.Service.Service, options.Dial = "coredns-peer", t.lab.Gateway.Dial
	options.Clusters[0].Selection.Nodes, options.Clusters[0].Checker = true, health.New(health.Options{Shared: true, Log: options.Log})
	peers.New(options).Run(ctx)
}

func (t *trial) joinAtOnce(ctx context.Context) error {
	c := &crowd{interner: registry.NewInterner()}
	var running sync.WaitGroup
	for range t.scaled(joining) {
		running.Go(func() { t.follow(ctx, c, func() { t.followersFed.Add(1) }) })
	}
	running.Wait()
	return nil
}

// keepJoining has a follower give up unless it is soon fed, since thousands that try again would take both cores.
func (t *trial) keepJoining(ctx context.Context) error {
	const perSecond, patience = 60, 3 * time.Second
	c := &crowd{interner: registry.NewInterner()}
	var running sync.WaitGroup
	defer running.Wait()
	return repeat(ctx, perSecond, func(int) error {
		t.followersTried.Add(1)
		running.Go(func() {
			ctx, giveUp := context.WithCancel(ctx)
			defer giveUp()
			timer := time.AfterFunc(patience, giveUp)
			t.follow(ctx, c, func() { timer.Stop() })
		})
		return nil
	})
}

func (t *trial) allHaveJoined() error {
	if fed := t.followersFed.Load(); fed < int64(t.scaled(joining)) {
		return fmt.Errorf("only %d followers have the services", fed)
	}
	return nil
}

func (t *trial) tooManyHaveCalled() error {
	if tried := t.followersTried.Load(); tried < int64(t.beyond(mostFollowers)) {
		return fmt.Errorf("only %d followers have called", tried)
	}
	return refusalBy(memory.Peers)(t)
}

// quietLog is for followers that are meant to be refused.
type quietLog struct{ benchLog }

func (quietLog) Warningf(string, ...any) {}
