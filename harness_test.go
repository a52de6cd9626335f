package nomad

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/plugin/test"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/lifecycle"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/status"
	"github.com/corednsnomad/coredns-nomad/internal/view"
	"github.com/corednsnomad/coredns-nomad/internal/xfr"
)

// failingTag marks the registrations that the harness withholds.
const failingTag = "check=failing"

// inputs stands in for the health poller and the hostname resolver.
type inputs struct{ hosts map[string]hostnames.Result }

const doubtedTag = "doubted"

type (
	healthByTag  struct{}
	resolvedFrom struct{ *inputs }
	quietLog     struct{}
)

func (healthByTag) Track(registry.Key, registry.Registrations, bool) {}
func (healthByTag) Withheld(_ registry.Key, r *registry.Registration) registry.Withholding {
	if slices.Contains(r.Tags, failingTag) {
		return registry.Withholding{Reason: "a check fails"}
	}
	if slices.Contains(r.Tags, doubtedTag) {
		return registry.Withholding{Reason: "its node does not answer", Doubt: true}
	}
	return registry.Withholding{}
}
func (resolvedFrom) Track(registry.Key, []string)             {}
func (r resolvedFrom) Lookup(_, host string) hostnames.Result { return r.hosts[host] }
func (quietLog) Infof(string, ...any)                         {}
func (quietLog) Warningf(string, ...any)                      {}
func (quietLog) Errorf(string, ...any)                        {}

// harness is a handler whose record sets the test fills. Each starts loaded and empty.
type harness struct {
	*handler
	inputs
	stores []*catalog.Store
	t      testing.TB
}

var loaded = registry.Status{Loaded: true, Synced: true, Index: 7}

func newHarness(t testing.TB, zones string, options ...string) *harness {
	t.Helper()
	return newHarnessIn(t, "", zones, options...)
}

// newHarnessIn puts the stanza into a server block with these keys.
func newHarnessIn(t testing.TB, keys, zones string, options ...string) *harness {
	t.Helper()
	c := caddy.NewTestController("dns", fmt.Sprintf("nomad %s {\n%s\n}", zones, strings.Join(options, "\n")))
	c.ServerBlockKeys = strings.Fields(keys)
	parsed, err := config.Parse(c)
	if err != nil {
		t.Fatal(err)
	}
	h := &harness{handler: &handler{Block: lifecycle.Block{Config: parsed}}, inputs: inputs{map[string]hostnames.Result{}}, t: t}
	for i := range parsed.Clusters {
		store := catalog.NewStore(catalog.Inputs{Health: healthByTag{}, Hostnames: resolvedFrom{&h.inputs}, Zones: parsed.Zones, Log: quietLog{}})
		store.KeepDeparted(parsed.TTL)
		h.stores = append(h.stores, store)
		h.setStatus(i, loaded)
	}
	h.Live = view.NewLive(&parsed.Options, h.stores)
	h.Primary = &xfr.Primary{Options: &parsed.Options, Live: h.Live, Serials: &xfr.Serials{}}
	h.Status = status.Source{Options: &parsed.Options, Live: h.Live, Clusters: make([]status.ClusterParts, len(h.stores))}
	return h
}

func (h *harness) setStatus(cluster int, status registry.Status) {
	h.stores[cluster].Update(registry.Update{Status: status}, false)
}

func (h *harness) put(cluster int, services ...registry.Service) {
	store := h.stores[cluster]
	store.Update(registry.Update{Services: services, Status: store.Snapshot().Status}, false)
}

func (h *harness) putNodes(cluster int, nodes ...registry.Node) {
	status := h.stores[cluster].Snapshot().Status
	status.NodesLoaded = true
	h.stores[cluster].Update(registry.Update{Nodes: nodes, Status: status}, false)
}

// service takes "name" or "namespace/name".
func service(name string, registrations ...registry.Registration) registry.Service {
	namespace, rest, found := strings.Cut(name, "/")
	if !found {
		namespace, rest = "default", name
	}
	return registry.Service{Key: registry.Key{Namespace: namespace, Service: rest}, Registrations: registry.RegistrationsOf(registrations...)}
}

const someAlloc = "aaaaaaaa-0000-4000-8000-000000000001"

func at(address string, port int, tags ...string) registry.Registration {
	return registry.Registration{
		ID: fmt.Sprint(address, port), Job: "shop", Alloc: someAlloc, Node: "n1", Datacenter: "dc1", Address: address, Port: port, Tags: tags,
	}
}

func in(datacenter string, r registry.Registration) registry.Registration {
	r.Datacenter, r.Node = datacenter, "node-"+datacenter
	return r
}

func many(count int, address func(i int) string, tags ...string) []registry.Registration {
	registrations := make([]registry.Registration, count)
	for i := range registrations {
		registrations[i] = at(address(i), 20000+i, tags...)
	}
	return registrations
}

func ipv4(i int) string { return fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255) }
func ipv6(i int) string { return fmt.Sprintf("2001:db8::%x", i+1) }

// wire records replies as a client gets them: fitted by CoreDNS, packed and unpacked.
type wire struct {
	test.ResponseWriter
	replies []*dns.Msg
	size    int
}

func (w *wire) WriteMsg(m *dns.Msg) error {
	packed, err := m.Pack()
	if err != nil {
		return err
	}
	reply := new(dns.Msg)
	w.replies, w.size = append(w.replies, reply), len(packed)
	return reply.Unpack(packed)
}

func question(name string, qtype uint16, size uint16) *dns.Msg {
	query := new(dns.Msg).SetQuestion(dns.Fqdn(name), qtype)
	if size != 0 {
		query.SetEdns0(size, false)
	}
	return query
}

func (h *harness) exchange(query *dns.Msg, w *wire) *dns.Msg {
	h.t.Helper()
	code, err := h.ServeDNS(context.Background(), request.NewScrubWriter(query, w), query)
	if code != dns.RcodeSuccess || err != nil || len(w.replies) != 1 {
		h.t.Fatalf("%v: code %d, error %v, %d replies", query.Question[0], code, err, len(w.replies))
	}
	return w.replies[0]
}

func (h *harness) ask(name string, qtype uint16) *dns.Msg {
	h.t.Helper()
	return h.exchange(question(name, qtype, dns.MaxMsgSize), &wire{})
}

// summary is the sorted data of the answers, or NODATA, NXDOMAIN or SERVFAIL.
func summary(reply *dns.Msg) string {
	if len(reply.Answer) == 0 {
		return strings.Replace(dns.RcodeToString[reply.Rcode], "NOERROR", "NODATA", 1)
	}
	var data []string
	for _, rr := range reply.Answer {
		data = append(data, strings.TrimPrefix(rr.String(), rr.Header().String()))
	}
	slices.Sort(data)
	return strings.Join(data, ", ")
}

func extendedErrorOf(reply *dns.Msg) *dns.EDNS0_EDE {
	if opt := reply.IsEdns0(); opt != nil && len(opt.Option) > 0 {
		return opt.Option[0].(*dns.EDNS0_EDE)
	}
	return nil
}

// expect checks lines of "NAME TYPE => SUMMARY", with " !CODE" for an extended error.
func (h *harness) expect(lines ...string) {
	h.t.Helper()
	for _, line := range lines {
		asked, want, _ := strings.Cut(line, " => ")
		name, qtype, _ := strings.Cut(asked, " ")
		reply := h.ask(name, dns.StringToType[qtype])
		got := summary(reply)
		if extended := extendedErrorOf(reply); extended != nil {
			got += " !" + dns.ExtendedErrorCodeToString[extended.InfoCode]
		}
		if got != want {
			h.t.Errorf("%s:\n got %s\nwant %s", asked, got, want)
		}
		negative := len(reply.Answer) == 0 && reply.Rcode != dns.RcodeServerFailure
		if hasSOA := len(reply.Ns) == 1 && reply.Ns[0].Header().Rrtype == dns.TypeSOA; hasSOA != negative || len(reply.Ns) > 1 {
			h.t.Errorf("%s: authority section %v", asked, reply.Ns)
		}
		if reply.Authoritative != (reply.Rcode != dns.RcodeServerFailure) {
			h.t.Errorf("%s: AA is %t", asked, reply.Authoritative)
		}
	}
}
