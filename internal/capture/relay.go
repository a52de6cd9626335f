package capture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
)

const (
	// relayTime is for the transfer of a large zone. The resolver ends an idle connection much sooner.
	relayTime   = 10 * time.Minute
	dialTimeout = 5 * time.Second
)

// relays counts those that run, each of which holds up to 100 KiB. No one client gets them all.
var relays = memory.NewScratch(16)

// Relay joins a captured TCP connection to the resolver that it was meant for, if the message that
// has come is no look-up. The bytes stay as they are, for a signature covers them. It returns
// false if the server is to answer, and otherwise once the connection has ended.
func Relay(client net.Conn, message []byte) bool {
	if isLookUp(message) {
		return false
	}
	resolver := addressee(client.RemoteAddr(), endpoint(client.LocalAddr()))
	if !resolver.IsValid() {
		return false
	}
	relay(client, message, netip.AddrPortFrom(resolver, dnsPort), endpoint(client.RemoteAddr()).Addr())
	return true
}

// isLookUp reports whether a message asks for recursion, and brings no more than its question and EDNS.
func isLookUp(message []byte) bool {
	const headerSize, additionalOffset = 12, 10
	if len(message) < headerSize {
		return true // The server refuses it.
	}
	_, afterName, _ := bytes.Cut(message[headerSize:], []byte{0})
	if len(afterName) < 4 {
		return true
	}
	qtype, additional, rest := binary.BigEndian.Uint16(afterName), binary.BigEndian.Uint16(message[additionalOffset:]), afterName[4:]
	return message[flagsOffset]&opcodeAndRecursion == recursionDesired && qtype != dns.TypeAXFR && qtype != dns.TypeIXFR &&
		(additional == 0 || additional == 1 && bytes.HasPrefix(rest, []byte{0, 0, byte(dns.TypeOPT)}))
}

// In the first byte of a message's flags.
const flagsOffset, opcodeAndRecursion, recursionDesired = 2, 0x79, 0x01

func relay(client net.Conn, message []byte, resolver netip.AddrPort, source netip.Addr) {
	deadline := time.Now().Add(relayTime)
	_ = client.SetDeadline(deadline)
	if !relays.TakeFor(source.String(), 1) {
		refuse(client, message)
		return
	}
	defer relays.Charge(source.String(), -1)
	server, err := net.DialTimeout("tcp", resolver.String(), dialTimeout)
	if err != nil {
		return
	}
	defer server.Close()
	_ = server.SetDeadline(deadline)
	replied := make(chan struct{})
	go func() {
		defer close(replied)
		_, _ = io.Copy(client, server)
		_ = client.SetReadDeadline(time.Now())
	}()
	from, to := &dns.Conn{Conn: client}, &dns.Conn{Conn: server}
	for fromNode := IsLocal(source); err == nil && (fromNode || !isGrantedBySource(message)); {
		if _, err = to.Write(message); err == nil {
			message, err = from.ReadMsgHeader(nil)
		}
	}
	if err == nil || errors.Is(err, io.EOF) { // The client may still be reading.
		_ = server.(*net.TCPConn).CloseWrite()
		<-replied
	}
	if err == nil {
		refuse(client, message)
	}
}

func refuse(client net.Conn, message []byte) {
	var parsed dns.Msg
	if parsed.Unpack(message) == nil {
		_ = (&dns.Conn{Conn: client}).WriteMsg(new(dns.Msg).SetRcode(&parsed, dns.RcodeRefused))
	}
}

// isGrantedBySource reports an unsigned change or transfer. Its source is now the node, whose rights a task must not gain.
func isGrantedBySource(message []byte) bool {
	var parsed dns.Msg
	if parsed.Unpack(message) != nil {
		return true
	}
	transfers := slices.ContainsFunc(parsed.Question, func(q dns.Question) bool { return q.Qtype == dns.TypeAXFR || q.Qtype == dns.TypeIXFR })
	return (transfers || parsed.Opcode != dns.OpcodeQuery) && parsed.IsTsig() == nil
}
