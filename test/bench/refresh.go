package main

import (
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// hostnameTTL, in seconds, keeps 1,000 names within the plugin's limit on queries.
const hostnameTTL = 5

// families are A and AAAA.
const families = 2

func (b *bench) hostnameCount(factor int) int { return max(b.services/scaleFactor, 1) * factor }

// refreshCost returns the binary's CPU time to refresh one of so many hostnames in a service, in microseconds.
func (b *bench) refreshCost(count int) float64 {
	var asked atomic.Int64
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	rig.Must(b, err)
	resolver := &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		asked.Add(1)
		question, reply := query.Question[0], new(dns.Msg).SetReply(query)
		header := dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET, Ttl: hostnameTTL}
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: net.IPv4(192, 0, 2, 1)}}
		if question.Qtype == dns.TypeAAAA {
			reply.Answer = []dns.RR{&dns.AAAA{Hdr: header, AAAA: net.ParseIP("2001:db8::1")}}
		}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = resolver.ActivateAndServe() }()
	b.Cleanup(func() { _ = conn.Close() })

	named := spreadService("named", 0, count)
	for i := range named.Registrations {
		named.Registrations[i].Address = fmt.Sprintf("host-%d.example.test", i)
	}
	_, url := b.startFakeNomadWith(named)
	server := coreDNS{block: []string{nomadStanza(url, "resolvers "+conn.LocalAddr().String())}}.start(b)
	awaitRound := func(round int) (int64, time.Duration) {
		rig.Eventually(b, func() error {
			if want := int64(round * count * families); asked.Load() < want {
				return fmt.Errorf("%d queries, want %d", asked.Load(), want)
			}
			return nil
		})
		return asked.Load(), b.cpuTime(server.PID())
	}
	// The first addresses change the service, and the rebuilds for that reach into the second round.
	queriesBefore, before := awaitRound(2)
	queries, after := awaitRound(4)
	return microseconds(after-before) / float64(queries-queriesBefore)
}
