package rfc2136

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
)

// serveTransfer answers with a message for each letter: "s" is signed, "u" is not, and "x" is
// changed after the next signature has covered it. It signs as RFC 8945, 4.3 and 5.3.1 say, without the library.
func serveTransfer(listener net.Listener, messages string) {
	socket, err := listener.Accept()
	if err != nil {
		return
	}
	defer socket.Close()
	conn := &dns.Conn{Conn: socket}
	wire, _ := conn.ReadMsgHeader(nil)
	request := new(dns.Msg)
	if request.Unpack(wire) != nil {
		return
	}
	key, _ := base64.StdEncoding.DecodeString(secret)
	mac, _ := hex.DecodeString(request.IsTsig().MAC)
	var covered []byte
	for i, kind := range messages {
		text := fmt.Sprintf("host-%d.example.test. 5 A 192.0.2.1", i)
		if i == 0 || i == len(messages)-1 {
			text = "example.test. 5 SOA ns. mail. 1 1 1 1 1"
		}
		reply := new(dns.Msg).SetReply(request)
		record, _ := dns.NewRR(text)
		reply.Answer = []dns.RR{record}
		wire, _ := reply.Pack()
		covered = append(covered, wire...)
		switch kind {
		case 'x':
			wire[len(wire)-1]++
		case 's':
			now := uint64(time.Now().Unix())
			timers := binary.BigEndian.AppendUint64(nil, now<<16|fudge)
			if i == 0 {
				timers = fmt.Appendf(nil, "\x05nomad\x00\x00%s\x00\x00\x00\x00\x0bhmac-sha256\x00%s\x00\x00\x00\x00", []byte{dns.ClassANY}, timers)
			}
			digest := hmac.New(sha256.New, key)
			digest.Write(binary.BigEndian.AppendUint16(nil, uint16(len(mac))))
			digest.Write(mac)
			digest.Write(covered)
			digest.Write(timers)
			mac, covered = digest.Sum(nil), nil
			signature := reply.SetTsig("nomad.", dns.HmacSHA256, fudge, int64(now)).IsTsig()
			signature.MAC, signature.MACSize = hex.EncodeToString(mac), uint16(len(mac))
			wire, _ = reply.Pack()
		}
		if _, err := conn.Write(wire); err != nil {
			return
		}
	}
}

type counter int

func (*counter) Begin(publish.Scope)      {}
func (c *counter) Receive(publish.Record) { *c++ }

func TestTransferMayLeaveMessagesUnsigned(t *testing.T) {
	keyFile := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(keyFile, []byte(keyText), 0o600); err != nil {
		t.Fatal(err)
	}
	for messages, want := range map[string]string{
		"sss":                                "",
		"suusuus":                            "",
		"s" + strings.Repeat("u", 99) + "s":  "",
		"s" + strings.Repeat("u", 100) + "s": "more than 99 messages in a row",
		"uss":                                "without a signature",
		"ssu":                                "the last message",
		"suxs":                               "is not valid",
	} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		go serveTransfer(listener, messages)
		var got counter
		err = New("example.test.", listener.Addr().String(), keyFile).Read(t.Context(), publish.Query{}, &got)
		listener.Close()
		if want == "" && (err != nil || int(got) != len(messages)-2) || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%.10s: got %d records and %v, want %q", messages, got, err, want)
		}
	}
}
