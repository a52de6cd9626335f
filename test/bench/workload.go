package main

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

var queryTypes = [...]uint16{dns.TypeA, dns.TypeSRV}

// byType holds a value for each of queryTypes.
type byType[V any] [len(queryTypes)]V

// workload is a list of names to ask for, and what the replies must hold.
type workload struct {
	// pattern turns the name of a service into the name to ask for.
	pattern string
	// services without instances must be NXDOMAIN.
	services []service
}

func (w workload) name(s service) string { return fmt.Sprintf(w.pattern, s.name) }

// load is a workload that a server has answered correctly, ready for dnsperf.
type load struct {
	server server
	file   string
	// rcode and size are those of every reply.
	rcode, size int
}

// prepare asks for every name once and checks the replies, which also warms the server up.
func (b *bench) prepare(server server, w workload, qtype uint16) load {
	conn, err := dns.Dial("udp", server.address)
	rig.Must(b, err)
	defer func() { _ = conn.Close() }()
	l := load{server: server}
	var file strings.Builder
	for _, s := range w.services {
		reply, packed, err := exchange(conn, w.name(s), qtype)
		rig.Must(b, err)
		if server.omitsGlue {
			b.addGlue(conn, reply)
		}
		if err := checkReply(reply, s.instances); err != nil {
			b.Fatalf("%v: %v:\n%v", server, err, reply)
		}
		if l.size != 0 && l.size != len(packed) {
			b.Fatalf("%v: a reply of %d bytes after others of %d:\n%v", server, len(packed), l.size, reply)
		}
		l.rcode, l.size = reply.Rcode, len(packed)
		fmt.Fprintln(&file, w.name(s), dns.Type(qtype))
	}
	l.file = b.queryFile(server, file.String())
	return l
}

func (b *bench) addGlue(conn *dns.Conn, reply *dns.Msg) {
	for _, rr := range reply.Answer {
		if srv, ok := rr.(*dns.SRV); ok {
			target, _, err := exchange(conn, srv.Target, dns.TypeA)
			rig.Must(b, err)
			reply.Extra = append(reply.Extra, target.Answer...)
		}
	}
}

func (b *bench) queryFile(server server, lines string) string {
	return rig.WriteFile(b, server.Dir, newUUID()+".queries", lines)
}

// exchange asks as dnsperf does: over UDP, and without EDNS.
func exchange(conn *dns.Conn, name string, qtype uint16) (reply *dns.Msg, packed []byte, err error) {
	if err := conn.SetDeadline(time.Now().Add(rig.Patience)); err != nil {
		return nil, nil, err
	}
	if err := conn.WriteMsg(new(dns.Msg).SetQuestion(name, qtype)); err != nil {
		return nil, nil, err
	}
	if packed, err = conn.ReadMsgHeader(nil); err != nil {
		return nil, nil, err
	}
	reply = new(dns.Msg)
	return reply, packed, reply.Unpack(packed)
}

// checkReply wants every instance once, with glue for SRV, or else a part of them that fills the message.
func checkReply(reply *dns.Msg, instances []netip.AddrPort) error {
	wantRcode := dns.RcodeSuccess
	if len(instances) == 0 {
		wantRcode = dns.RcodeNameError
	}
	if reply.Rcode != wantRcode {
		return fmt.Errorf("the rcode is %s, want %s", dns.RcodeToString[reply.Rcode], dns.RcodeToString[wantRcode])
	}
	missing := slices.Clone(instances)
	for _, rr := range slices.Concat(reply.Answer, reply.Extra) {
		switch rr := rr.(type) {
		case *dns.SRV:
			if !slices.ContainsFunc(instances, func(instance netip.AddrPort) bool { return instance.Port() == rr.Port }) {
				return fmt.Errorf("no instance has the port %d", rr.Port)
			}
		case *dns.A:
			at := slices.IndexFunc(missing, func(instance netip.AddrPort) bool { return instance.Addr().String() == rr.A.String() })
			if at < 0 {
				return fmt.Errorf("the address %v is wrong or repeated", rr.A)
			}
			missing = slices.Delete(missing, at, at+1)
		}
	}
	if reply.Compress = true; reply.Truncated && len(reply.Answer) > 0 && reply.Len()+dns.Len(reply.Answer[0]) > dns.MinMsgSize {
		return nil
	}
	if len(missing) > 0 || len(reply.Answer) != len(instances) {
		return fmt.Errorf("%d answers for %d instances, and no address for %v", len(reply.Answer), len(instances), missing)
	}
	return nil
}
