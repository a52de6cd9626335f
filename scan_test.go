package nomad

import (
	"encoding/hex"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// The naive scan writes out every name of the manual for each registration of a world.

// spelling is a name of an instance. Those that are srvOnly give no address.
type spelling struct {
	name    string
	srvOnly bool
}

type spellings []spelling

func (s *spellings) add(condition bool, labels ...string) {
	if condition {
		*s = append(*s, spelling{join(labels...), false})
	}
}

func (s *spellings) addSRV(condition bool, labels ...string) {
	if condition {
		*s = append(*s, spelling{join(labels...), true})
	}
}

// nameTags returns the tags that form names, and the two ways to name none.
func (f *fact) nameTags() []string {
	return slices.DeleteFunc(append([]string{"", "*"}, f.Tags...), func(tag string) bool { return strings.Contains(tag, "=") })
}

func (f *fact) allocNames(where string) (all spellings) {
	for _, id := range []string{f.Alloc, f.Alloc[:8]} {
		all.add(true, id, "alloc", f.Namespace, where, "nomad")
		all.add(true, f.Service, id, "alloc", f.Namespace, where, "nomad")
	}
	return all
}

func (f *fact) serviceNames(where string) (all spellings) {
	service, namespace, inDefault, hasJob := f.Service, f.Namespace, f.Namespace == "default", !strings.Contains(f.Job, "/")
	all.add(where == "", service, namespace, "nomad")
	all.add(where == "" && inDefault, service, "service.nomad")
	all.add(hasJob, service, f.Job, "job", namespace, where, "nomad")
	all.add(hasJob, f.Job, "job", namespace, where, "nomad")
	protos := []string{"_tcp", "_udp"}
	for _, tag := range f.nameTags() {
		all.add(!strings.HasPrefix(tag, "_"), tag, service, "service", namespace, where, "nomad")
		all.add(!strings.HasPrefix(tag, "_") && where == "", tag, service, namespace, "service.nomad")
		if tag != "" && !strings.Contains(tag, ".") {
			protos = append(protos, "_"+tag)
		}
	}
	for _, proto := range protos {
		all.addSRV(true, "_"+service, proto, "service", namespace, where, "nomad")
		all.addSRV(where == "" && inDefault, "_"+service, proto, "service.nomad")
		all.addSRV(hasJob, "_"+service, proto, f.Job, "job", namespace, where, "nomad")
	}
	for _, each := range all {
		if under, found := strings.CutSuffix(each.name, ".service.nomad"); found {
			all = append(all, spelling{under + ".service.stock", each.srvOnly})
		}
	}
	return all
}

var consulZones = []string{"consul", "merged", "listed"}

func (f *fact) isMergedInto(zone string) bool {
	return zone == "merged" || zone == "consul" && f.Namespace == "default" || zone == "listed" && f.Namespace == "prod"
}

// labelledPlaces returns a <where> with each label that Consul may put after it.
func labelledPlaces(where string) []string {
	switch where {
	case "":
		return []string{""}
	case "home", "eu":
		return []string{where + ".dc", where + ".peer"}
	}
	return []string{where + ".dc"}
}

// askedAs returns how a prepared query names a <where>. Without one, it is for near.
func askedAs(where string) []string {
	switch where {
	case "":
		return nil
	case "near":
		return []string{"", where}
	}
	return []string{where}
}

func (f *fact) consulNames(where, zone string) (all spellings) {
	var scopes []string
	for _, place := range labelledPlaces(where) {
		scopes = append(scopes, join(f.Namespace, "ns", place), join(place, f.Namespace, "ns"))
	}
	if f.isMergedInto(zone) {
		scopes = append(append(scopes, where), labelledPlaces(where)...)
	}
	for _, tag := range f.nameTags() {
		proto := "_" + tag
		if tag == "" {
			proto = "_tcp"
		}
		for _, scope := range scopes {
			all.add(true, tag, f.Service, "service", scope, zone)
			all.addSRV(!strings.Contains(tag, "."), "_"+f.Service, proto, "service", scope, zone)
			all.addSRV(!strings.Contains(tag, "."), "_"+f.Service, proto, scope, zone)
		}
	}
	for _, asked := range askedAs(where) {
		all.add(f.isMergedInto(zone), f.Service, "query", asked, zone)
		for _, proto := range []string{"_tcp", "_udp"} {
			all.addSRV(f.isMergedInto(zone), "_"+f.Service, proto, "query", asked, zone)
		}
	}
	return all
}

type naiveAnswer struct {
	rank    int
	records map[uint16][]string
}

type naiveZone map[string]*naiveAnswer

// Under a client's prefix, instances tagged for it come before all others, even if they fail.
const (
	rankOfFailing  = 10
	rankOfUntagged = 20
)

// add keeps the records of a name's lowest rank, which is mostly its first tier.
func (z naiveZone) add(name string, rank int, qtype uint16, data string) {
	if z[name] == nil || rank < z[name].rank {
		z[name] = &naiveAnswer{rank, map[uint16][]string{}}
	}
	if answer := z[name]; rank == answer.rank && !slices.Contains(answer.records[qtype], data) {
		answer.records[qtype] = append(answer.records[qtype], data)
	}
}

func (f *fact) family() uint16 {
	if strings.Contains(f.Address, ":") {
		return dns.TypeAAAA
	}
	return dns.TypeA
}

func (f *fact) label() string {
	return fmt.Sprint(strings.NewReplacer(".", "-", ":", "-").Replace(f.Address), "-", f.Port)
}

func (f *fact) wheres() []string {
	return slices.DeleteFunc([]string{"", "home", "eu", "*", "near", strings.ToLower(f.Datacenter)}, func(where string) bool { return f.tierOf(where) < 0 })
}

// forwardZones has each sub-zone before its parent.
var forwardZones = append([]string{"service.prod.nomad", "default.service.nomad", "nomad", "service.stock"}, consulZones...)

func (z naiveZone) addInstance(f *fact, each spelling, rank int) {
	if !each.srvOnly {
		z.add(each.name, rank, f.family(), f.Address)
	}
	zone := slices.IndexFunc(forwardZones, func(zone string) bool { return strings.HasSuffix("."+each.name, "."+zone) })
	z.add(each.name, rank, dns.TypeSRV, fmt.Sprintf("1 1 %d %s.addr.%s.", f.Port, f.label(), forwardZones[zone]))
}

// addNative adds one of our own names, and that name under each prefix.
func (z naiveZone) addNative(f *fact, each spelling, where string, served bool) {
	if served {
		z.addInstance(f, each, f.tierOf(where))
	}
	// Before a whole job's name, a prefix is the RFC 2782 form.
	if each.srvOnly || each.name == join(f.Job, "job", f.Namespace, where, "nomad") {
		return
	}
	for _, service := range prefixes {
		for _, prefix := range []string{service + "._tcp", service + "._udp"} {
			prefixed := spelling{prefix + "." + each.name, true}
			switch tagged := slices.Contains(f.Tags, service[1:]) || slices.Contains(f.Tags, prefix); {
			case tagged && served:
				z.addInstance(f, prefixed, f.tierOf(where))
			case tagged:
				z.add(prefixed.name, rankOfFailing, dns.TypeNone, "")
			case served:
				z.addInstance(f, prefixed, rankOfUntagged+f.tierOf(where))
			}
		}
	}
}

func (z naiveZone) addNode(f *fact) {
	z.addPointer(f, join(f.Service, "node", []string{"", "eu"}[f.cluster], "nomad."))
	for _, where := range f.wheres() {
		for _, node := range []string{f.Service, f.Node} {
			z.add(join(node, "node", where, "nomad"), 0, f.family(), f.Address)
			for _, zone := range consulZones {
				for _, scope := range append(labelledPlaces(where), where) {
					z.add(join(node, "node", scope, zone), 0, f.family(), f.Address)
				}
			}
		}
	}
}

func (z naiveZone) addPointer(f *fact, target string) {
	reverse, _ := dns.ReverseAddr(f.Address)
	z.add(strings.TrimSuffix(reverse, "."), 0, dns.TypePTR, target)
}

// scan returns the records of every name, by going through all registrations and nodes.
func (w *world) scan() naiveZone {
	zone, facts := naiveZone{}, slices.Concat(slices.Collect(maps.Values(w.services))...)
	for _, parent := range forwardZones {
		zone.add("ns.addr."+parent, 0, dns.TypeA, "127.0.0.1")
	}
	hexParents := map[string]bool{"addr.consul": true, "addr.merged": true, "addr.listed": true}
	for _, f := range facts {
		served := !slices.Contains(f.Tags, failingTag)
		zone.addPointer(&f, join(f.Service, "service", f.Namespace, []string{"", "eu"}[f.cluster], "nomad."))
		for _, parent := range forwardZones {
			zone.add(f.label()+".addr."+parent, 0, f.family(), f.Address)
		}
		for _, where := range f.wheres() {
			for _, each := range f.allocNames(where) {
				zone.addNative(&f, each, where, true)
			}
			for _, each := range f.serviceNames(where) {
				zone.addNative(&f, each, where, served)
			}
			for i := 0; served && i < len(consulZones); i++ {
				for _, each := range f.consulNames(where, consulZones[i]) {
					zone.addInstance(&f, each, f.tierOf(where))
				}
				if f.isMergedInto(consulZones[i]) {
					hexParents[join("addr", where, consulZones[i])] = true
				}
			}
		}
	}
	for _, node := range w.nodes {
		zone.addNode(&node)
		facts = append(facts, node)
	}
	for _, f := range facts {
		for parent := range hexParents {
			zone.add(hex.EncodeToString(netip.MustParseAddr(f.Address).AsSlice())+"."+parent, 0, f.family(), f.Address)
		}
	}
	maps.DeleteFunc(zone, func(_ string, answer *naiveAnswer) bool { return answer.rank == rankOfFailing })
	return zone
}
