package rig

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

// What Outcome gives for a reply without answers.
const (
	NoData   = "NODATA"
	NXDomain = "NXDOMAIN"
	ServFail = "SERVFAIL"
)

const queryTimeout = 10 * time.Second

// DNS asks one server. It never retries, not even over TCP.
type DNS struct {
	Addr string

	network string
	size    uint16
	timeout time.Duration
}

// DNSAt returns a client that uses UDP, and EDNS with a size of 1232.
func DNSAt(addr string) DNS {
	return DNS{Addr: addr, network: "udp", size: 1232, timeout: queryTimeout}
}

// OverTCP returns a client that uses TCP.
func (d DNS) OverTCP() DNS {
	d.network = "tcp"
	return d
}

// WithSize returns a client with another EDNS size, or with no EDNS for 0.
func (d DNS) WithSize(size uint16) DNS {
	d.size = size
	return d
}

// WithTimeout returns a client that waits only so long for a reply.
func (d DNS) WithTimeout(timeout time.Duration) DNS {
	d.timeout = timeout
	return d
}

// Exchange sends a message as it is.
func (d DNS) Exchange(query *dns.Msg) (*dns.Msg, error) {
	client := dns.Client{Net: d.network, Timeout: d.timeout}
	reply, _, err := client.Exchange(query, d.Addr)
	return reply, err
}

// Lookup asks a question. The name needs no final dot.
func (d DNS) Lookup(name string, qtype uint16) (*dns.Msg, error) {
	query := new(dns.Msg).SetQuestion(dns.Fqdn(name), qtype)
	if d.size > 0 {
		query.SetEdns0(d.size, false)
	}
	reply, err := d.Exchange(query)
	if err != nil {
		return nil, fmt.Errorf("%v %s: %w", dns.Type(qtype), name, err)
	}
	return reply, nil
}

// Query is Lookup that fails t if there is no reply.
func (d DNS) Query(t T, name string, qtype uint16) *dns.Msg {
	t.Helper()
	reply, err := d.Lookup(name, qtype)
	Must(t, err)
	return reply
}

// Check asks a question, and compares the Outcome with want in any order.
func (d DNS) Check(name string, qtype uint16, want ...string) error {
	reply, err := d.Lookup(name, qtype)
	if err != nil {
		return err
	}
	if got := Outcome(reply); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		return fmt.Errorf("%v %s: got %q, want %q", dns.Type(qtype), name, got, want)
	}
	return nil
}

// Expect marks t as failed unless Check passes now.
func (d DNS) Expect(t T, name string, qtype uint16, want ...string) {
	t.Helper()
	if err := d.Check(name, qtype, want...); err != nil {
		t.Errorf("%v", err)
	}
}

// Await waits until Check passes.
func (d DNS) Await(t T, name string, qtype uint16, want ...string) {
	t.Helper()
	Eventually(t, func() error { return d.Check(name, qtype, want...) })
}

// Outcome puts a reply in short: the sorted data of its answers, such as
// "10.0.0.1" or "1 1 80 10-0-0-1-80.addr.nomad.", or else NoData or the rcode.
func Outcome(reply *dns.Msg) []string {
	if reply.Rcode != dns.RcodeSuccess {
		return []string{dns.RcodeToString[reply.Rcode]}
	}
	if len(reply.Answer) == 0 {
		return []string{NoData}
	}
	var data []string
	for _, rr := range reply.Answer {
		data = append(data, strings.TrimPrefix(rr.String(), rr.Header().String()))
	}
	slices.Sort(data)
	return data
}

// CompareRecords compares a section of a reply with lines of a zone file, in
// any order. TTLs and case count, and an OPT record does not.
func CompareRecords(section []dns.RR, zoneLines ...string) error {
	var got, want []string
	for _, rr := range section {
		if rr.Header().Rrtype != dns.TypeOPT {
			got = append(got, rr.String())
		}
	}
	for _, line := range zoneLines {
		rr, err := dns.NewRR(line)
		if err != nil {
			return fmt.Errorf("%q: %w", line, err)
		}
		want = append(want, rr.String())
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		return fmt.Errorf("got records\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	return nil
}

// ExtendedError returns the extended DNS error of a reply, or nil.
func ExtendedError(reply *dns.Msg) *dns.EDNS0_EDE {
	if opt := reply.IsEdns0(); opt != nil {
		for _, option := range opt.Option {
			if ede, ok := option.(*dns.EDNS0_EDE); ok {
				return ede
			}
		}
	}
	return nil
}

// IsStale tells whether a reply has the extended error Stale Answer, or Stale NXDOMAIN Answer.
func IsStale(reply *dns.Msg) bool {
	ede := ExtendedError(reply)
	return ede != nil && (ede.InfoCode == dns.ExtendedErrorCodeStaleAnswer || ede.InfoCode == dns.ExtendedErrorCodeStaleNXDOMAINAnswer)
}
