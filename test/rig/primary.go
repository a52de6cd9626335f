package rig

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"strings"
	"time"

	"github.com/miekg/dns"
)

const primaryKeyName = "nomad-key."

const bindPrimaryZone = `{{.KeyText}}
zone "{{.Zone}}" {
	type primary;
	file "zone";
	allow-transfer { key nomad-key; };
	update-policy {
		deny nomad-key name denied.{{.Zone}} ANY;
		grant nomad-key zonesub ANY;
	};
	{{.Extra}}
};
`

const knotPrimaryConfig = `server:
  rundir: {{.Dir}}
  listen: 127.0.0.1@{{.Port}}
  udp-workers: 1
  tcp-workers: 1
  background-workers: 1
log:
  - target: stderr
    any: info
database:
  storage: {{.Dir}}
key:
  - id: nomad-key
    algorithm: hmac-sha256
    secret: {{.Secret}}
acl:
  - id: nomad
    key: nomad-key
    action: [transfer, update]
zone:
  - domain: {{.Zone}}
    storage: {{.Dir}}
    file: zone
    zonefile-sync: -1
    acl: nomad
`

// Primary is a name server that lets one key transfer and update one zone, and a client of it.
type Primary struct {
	*Process
	DNS
	Port int
	// Zone has no final dot.
	Zone string
	// KeyText is the key as tsig-keygen prints it, and KeyFile holds that.
	KeyText, KeyFile, Secret string
}

// StartBINDPrimary starts BIND with a zone that has the given lines of a zone file.
// It refuses updates of the name "denied" in it.
func StartBINDPrimary(t T, zone string, records ...string) *Primary {
	t.Helper()
	return startBINDPrimary(t, zone, "", records)
}

// StartSigningBINDPrimary is StartBINDPrimary for a zone that BIND signs.
func StartSigningBINDPrimary(t T, zone string, records ...string) *Primary {
	t.Helper()
	return startBINDPrimary(t, zone, "dnssec-policy default; inline-signing yes;", records)
}

func startBINDPrimary(t T, zone, extra string, records []string) *Primary {
	t.Helper()
	p := newPrimary(t, zone, records, namedCommand(t)...)
	namedSettings{Port: p.Port, Zones: Render(t, bindPrimaryZone, struct {
		*Primary
		Extra string
	}{p, extra})}.write(t, p.Dir)
	p.Start(t)
	return p
}

// StartKnotPrimary is StartBINDPrimary for Knot, which refuses no name.
func StartKnotPrimary(t T, zone string, records ...string) *Primary {
	t.Helper()
	p := newPrimary(t, zone, records, Tool(t, "knotd"), "-c", "conf")
	WriteFile(t, p.Dir, "conf", Render(t, knotPrimaryConfig, p))
	p.Start(t)
	return p
}

func newPrimary(t T, zone string, records []string, args ...string) *Primary {
	t.Helper()
	p := &Primary{Process: NewProcess(t, args...), Port: Port(t), Zone: zone}
	p.DNS = DNSAt(Loopback(p.Port)).OverTCP()
	p.KeyText, p.Secret = NewTSIGKey()
	p.KeyFile = WriteFile(t, p.Dir, "tsig.key", p.KeyText)
	p.WriteZone(t, records...)
	return p
}

// NewTSIGKey returns a key that has the name of every Primary's, and a new secret.
func NewTSIGKey() (text, secret string) {
	secret = base64.StdEncoding.EncodeToString([]byte(rand.Text() + rand.Text())[:32])
	return fmt.Sprintf("key \"nomad-key\" {\n\talgorithm hmac-sha256;\n\tsecret \"%s\";\n};\n", secret), secret
}

// WriteZone replaces the zone file, with the serial 1.
func (p *Primary) WriteZone(t T, records ...string) {
	t.Helper()
	head := "$TTL 300\n@ SOA ns hostmaster 1 3600 600 86400 5\n@ NS ns\nns A 127.0.0.1\n"
	WriteFile(t, p.Dir, "zone", head+strings.Join(records, "\n")+"\n")
}

// Start runs the server, and waits until it has loaded the zone.
func (p *Primary) Start(t T) {
	t.Helper()
	p.Process.Start(t)
	p.WaitUntil(t, func() error { return p.Check("ns."+p.Zone, dns.TypeA, "127.0.0.1") })
}

// Edit updates the zone as an operator would. The lines are those of a zone file, with whole names.
func (p *Primary) Edit(t T, remove, add []string) {
	t.Helper()
	parse := func(lines []string) (records []dns.RR) {
		for _, line := range lines {
			record, err := dns.NewRR(line)
			Must(t, err)
			records = append(records, record)
		}
		return records
	}
	update := new(dns.Msg).SetUpdate(dns.Fqdn(p.Zone))
	update.Remove(parse(remove))
	update.Insert(parse(add))
	update.SetTsig(primaryKeyName, dns.HmacSHA256, 300, time.Now().Unix())
	client := dns.Client{Net: "tcp", Timeout: queryTimeout, TsigSecret: map[string]string{primaryKeyName: p.Secret}}
	reply, _, err := client.Exchange(update, p.Addr)
	Must(t, err)
	if reply.Rcode != dns.RcodeSuccess {
		t.Fatalf("the update got %s", dns.RcodeToString[reply.Rcode])
	}
}
