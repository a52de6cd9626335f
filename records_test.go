package nomad

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// vocabulary is what a random world's names are made of.
type vocabulary struct{ services, namespaces, datacenters, jobs, tags []string }

var (
	plainWords = vocabulary{
		services: []string{"web", "Web", "db"}, namespaces: []string{"default", "prod"}, datacenters: []string{"dc1", "DC2", "prod"},
		jobs: []string{"shop", "web", "no/label"}, tags: []string{"blue", "v1.2", "db", "a=b", "udp", "_web._tcp"},
	}
	keywords   = []string{"service", "job", "alloc", "addr", "web"}
	nastyWords = vocabulary{services: keywords, namespaces: keywords, datacenters: keywords, jobs: keywords, tags: append([]string{"x.service"}, keywords...)}
	allocIDs   = []string{someAlloc, "bbbbbbbb-0000-4000-8000-000000000002"}
	addresses  = []string{"10.0.0.1", "10.0.0.2", "10.0.1.1", "10.1.0.1", "2001:db8:1:2:3:4:5:6", "2001:db8:1:2:3:4:5:7"}
	prefixes   = []string{"_web", "_db", "_tcp", "_udp", "_blue"}
)

// fact is one registration, with all that the naive scan needs to know of it.
type fact struct {
	registry.Registration
	registry.Key
	cluster int
}

// world changes a harness at random, and keeps the plain truth beside it.
type world struct {
	*harness
	random   *rand.Rand
	words    vocabulary
	services map[string][]fact
	// nodes have their name for a Service.
	nodes map[string]fact
}

func newWorld(t *testing.T, seed uint64, words vocabulary) *world {
	h := newHarness(t, "nomad service.stock service.prod.nomad default.service.nomad in-addr.arpa ip6.arpa", "ttl 0", "node_names",
		"consul_zone consul", "consul_zone merged *", "consul_zone listed prod other", "cluster eu {\n}", "locality near node=n1 eu/dc1,dc2 home")
	h.putNodes(0)
	h.putNodes(1)
	return &world{harness: h, random: rand.New(rand.NewPCG(seed, 0)), words: words, services: map[string][]fact{}, nodes: map[string]fact{}}
}

func (w *world) serves(name string) bool { return w.Zones.Match(name+".") != nil }

func (w *world) pick(words []string) string { return words[w.random.IntN(len(words))] }

func (w *world) change() {
	cluster, changed := w.random.IntN(2), service(w.pick(w.words.namespaces)+"/"+w.pick(w.words.services))
	var facts []fact
	// Now and then a service large enough to remember its filtered sets.
	for range []int{0, 0, 1, 2, 3, 12}[w.random.IntN(6)] {
		r := at(w.pick(addresses), 1+w.random.IntN(3), w.pick(w.words.tags), w.pick(append(w.words.tags, failingTag)))
		r.Job, r.Alloc, r.Datacenter, r.Node = w.pick(w.words.jobs), w.pick(allocIDs), w.pick(w.words.datacenters), w.pick([]string{"n1", "n2", "n3"})
		changed.Registrations = registry.RegistrationsOf(append(changed.Registrations.Slice(), r)...)
		facts = append(facts, fact{r, changed.Key, cluster})
	}
	w.services[fmt.Sprint(cluster, changed.Key)] = facts
	w.put(cluster, changed)

	id := string("ne"[cluster]) + w.pick([]string{"1", "2", "3"})
	node := registry.Node{
		ID: id, Name: "Host-" + id + w.pick([]string{"", ".rack1", ".rack2.site"}),
		Datacenter: w.pick(w.words.datacenters), Address: w.pick(append(addresses[:2:2], "10.2.0.1")), Gone: w.random.IntN(4) == 0,
	}
	w.putNodes(cluster, node)
	w.nodes[id] = fact{registry.Registration{Node: id, Datacenter: node.Datacenter, Address: node.Address}, registry.Key{Service: node.Name}, cluster}
	if node.Gone {
		delete(w.nodes, id)
	}
}

// tierOf returns the first tier of a <where> that holds the registration, or -1.
func (f *fact) tierOf(where string) int {
	home, datacenter := f.cluster == 0, strings.ToLower(f.Datacenter)
	switch where {
	case "near":
		return slices.Index([]bool{home && f.Node == "n1", !home && datacenter == "dc1" || home && datacenter == "dc2", home}, true)
	case "", "home":
		return slices.Index([]bool{home}, true)
	case "eu":
		return slices.Index([]bool{!home}, true)
	}
	return slices.Index([]bool{where == "*" || home && datacenter == where}, true)
}

func join(labels ...string) string {
	return strings.ToLower(strings.Join(slices.DeleteFunc(labels, func(label string) bool { return label == "" }), "."))
}

// sampleNames returns names of the zone, a fair number of them those of addresses.
func (w *world) sampleNames(zone naiveZone, count int) []string {
	all := append(slices.Sorted(maps.Keys(zone)), "web.service.nomad")
	ofAddresses := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return name[0] < '0' || name[0] > '9' })
	return append(w.sample(all, count), w.sample(append(ofAddresses, all[0]), count/10)...)
}

func ancestors(name string) (list []string) {
	for _, offset := range dns.Split(name)[1:] {
		list = append(list, name[offset:])
	}
	return list
}

// sample returns some of the names, each also with one label replaced, dropped or added.
func (w *world) sample(names []string, count int) (sampled []string) {
	words := slices.Concat(w.words.services, w.words.namespaces, w.words.datacenters, keywords, prefixes, []string{"shop", "blue", "2", "*", "eu", "near", "nope", "", "node", "dc", "peer", "query"})
	for range count {
		name := w.pick(names)
		labels := strings.Split(name, ".")
		place := w.random.IntN(len(labels))
		end := min(place+w.random.IntN(2), len(labels)-1)
		sampled = append(sampled, name, join(slices.Replace(labels, place, end, w.pick(words))...))
	}
	return sampled
}

func TestLookUpAgreesWithNaiveScan(t *testing.T) {
	for seed := range uint64(4) {
		w := newWorld(t, seed, plainWords)
		// Names of earlier rounds are asked again, to see that they go when they should.
		asked := map[string]bool{}
		for round := range 6 {
			for range 1 + round {
				w.change()
			}
			answers, empty := w.scan(), map[string]bool{}
			for _, name := range w.Zones.Names() {
				empty[strings.TrimSuffix(name, ".")] = true
			}
			for name := range answers {
				for _, ancestor := range ancestors(name) {
					empty[ancestor] = true
				}
			}
			for _, name := range w.sampleNames(answers, 120) {
				for _, ancestor := range append(ancestors(name), name) {
					if w.serves(ancestor) {
						asked[ancestor] = true
					}
				}
			}
			for name := range asked {
				answer, without := answers[name], "NODATA"
				if first, rest, _ := strings.Cut(name, "."); answer == nil && !empty[name] {
					if strings.HasPrefix(rest, "_") && first[0] == '_' && !slices.Contains(prefixes, first) {
						continue // A prefix that the scan does not write out.
					}
					without = "NXDOMAIN"
				}
				for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeSRV, dns.TypePTR} {
					want := without
					if answer != nil && answer.records[qtype] != nil {
						want = strings.Join(slices.Sorted(slices.Values(answer.records[qtype])), ", ")
					}
					if got := summary(w.ask(name, qtype)); got != want {
						t.Fatalf("seed %d, round %d: %s %s\n got %s\nwant %s", seed, round, name, dns.Type(qtype), got, want)
					}
				}
			}
		}
	}
}

func TestThingsNamedAfterKeywordsKeepTheMainFormAndTheirAncestors(t *testing.T) {
	for seed := range uint64(20) {
		w := newWorld(t, seed, nastyWords)
		for range 3 {
			w.change()
		}
		for _, name := range w.sampleNames(w.scan(), 150) {
			if !w.serves(name) || len(w.ask(name, dns.TypeSRV).Answer) == 0 {
				continue
			}
			for _, ancestor := range ancestors(name) {
				if !w.serves(ancestor) {
					break
				}
				if rcode := w.ask(ancestor, dns.TypeA).Rcode; rcode != dns.RcodeSuccess {
					t.Fatalf("seed %d: %s has records, but %s is %s", seed, name, ancestor, dns.RcodeToString[rcode])
				}
			}
		}
		for _, f := range slices.Concat(slices.Collect(maps.Values(w.services))...) {
			for _, where := range []string{"", f.Datacenter} {
				name := join(f.Service, "service", f.Namespace, where, "nomad")
				if f.cluster == 0 && !slices.Contains(f.Tags, failingTag) && !strings.Contains(summary(w.ask(name, dns.TypeA))+summary(w.ask(name, dns.TypeAAAA)), f.Address) {
					t.Fatalf("seed %d: %s lacks %s", seed, name, f.Address)
				}
			}
		}
	}
}
