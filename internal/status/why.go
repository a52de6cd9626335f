package status

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// The results of an Explanation.
const (
	NoError  = "NOERROR"
	NXDomain = "NXDOMAIN"
	ServFail = "SERVFAIL"
	// Elsewhere is for a name whose answer is another server's or plugin's.
	Elsewhere = "ELSEWHERE"
)

// maxAddresses are shown of an answer.
const maxAddresses = 20

// Explanation is the answer that a name gets, and why.
type Explanation struct {
	Name   string `json:"name"`
	ReadAs string `json:"read_as"`
	Result string `json:"result"`
	Reason string `json:"reason,omitempty"`
	// Works is set if a client that asks for the name can reach something.
	Works        bool            `json:"works"`
	FallsThrough bool            `json:"falls_through,omitzero"`
	CNAME        string          `json:"cname,omitempty"`
	Addresses    []netip.Addr    `json:"addresses"`
	Notes        []string        `json:"notes"`
	Published    []PublishedName `json:"published,omitempty"`
	Instances    InstanceList    `json:"instances"`

	// merged is set if the instances may be of several namespaces.
	merged bool
}

// Asker is who wants a name explained.
type Asker struct {
	// Namespace, as Nomad spells it, is where names of one label are looked up.
	Namespace string
	// Confined askers learn nothing of any other.
	Confined bool
}

// ErrForeign is for a confined asker's question about what is not its own, whether or not that exists.
var ErrForeign = errors.New("a task may ask only about its own namespace")

// Explains reports whether Why knows more of a name than that it is not ours.
func (s *Source) Explains(name string) bool {
	return s.Options.Zones.Match(name) != nil || s.ShortNames && IsShort(name) || len(s.hosts(name)) > 0 || s.publishes(name)
}

// IsShort reports whether a name has one label.
func IsShort(name string) bool { return names.IsLabel(trimDot(name)) }

// Why explains a lower-case name that ends in a dot.
func (s *Source) Why(name string, asker Asker) (*Explanation, error) {
	if asker.Confined && !s.tasks.allow(asker.Namespace) {
		return nil, ErrBusy
	}
	q := &question{Source: s, view: s.Live.Current(), asker: asker, answer: &Explanation{Name: printable(trimDot(name), longestReason)}}
	var err error
	switch zone, fixed := s.Options.Zones.Match(name), s.hosts(name); {
	case len(fixed) > 0:
		q.answer.ReadAs, q.answer.Result, q.answer.Works, q.answer.Addresses = "a name in hosts", NoError, true, fixed
		for _, ip := range fixed {
			q.answer.Notes = append(q.answer.Notes, "hosts gives the address "+ip.String()+", which is never checked")
		}
	case zone != nil:
		err = q.explainOwn(zone, name)
	case IsShort(name):
		err = q.explainShort(trimDot(name))
	case s.publishes(name):
		err = q.explainPublished(name)
	default:
		q.answer.ReadAs, q.answer.Result = "a name outside "+strings.Join(s.Options.Zones.Names(), " "), Elsewhere
		q.answer.Reason = "the resolver that this server forwards to, if any"
	}
	if err != nil {
		return nil, err
	}
	return q.answer, nil
}

func (s *Source) hosts(name string) []netip.Addr {
	if s.Hosts == nil {
		return nil
	}
	return s.Hosts(name)
}

// question is an Explanation while it is made.
type question struct {
	*Source
	view   *view.View
	asker  Asker
	answer *Explanation
}

func (q *question) explainOwn(zone *names.Zone, subject string) error {
	var result view.Result
	q.view.Find(&result, zone, subject, true)
	// Not the result's own name, which may be an ancestor's.
	name := zone.Parse(subject)
	if q.asker.Confined && !q.mayKnow(&name) {
		return ErrForeign
	}
	q.answer.ReadAs = view.Describe(&name)
	q.answer.FallsThrough = result.Presence == view.Absent && q.Options.Fall.Through(subject)
	q.setResult(&result)
	if q.asker.Confined {
		name.Selector = name.In(names.Fold(q.asker.Namespace))
	}
	return q.addDetails(&name)
}

// mayKnow admits a name that merges namespaces only if the asker's has a part in it, since its result is about all of them.
func (q *question) mayKnow(name *names.Name) bool {
	own := names.Fold(q.asker.Namespace)
	if name.Kind != names.Instances && name.Kind != names.Virtual || !names.Namespaces(name.Namespace).Includes(own) {
		return false
	}
	return !name.Merged || q.view.Verdicts(name.In(own), view.Window{}).Total > 0
}

func (q *question) explainShort(service string) error {
	namespace := cmp.Or(q.asker.Namespace, q.HostNamespace, q.Options.DefaultNamespace)
	name := names.Name{Kind: names.Instances, Selector: names.Selector{Namespace: names.Fold(namespace), Service: service}}
	zone := &q.Options.Forward[0]
	if zone.Virtual {
		name.Kind = names.Virtual
	}
	q.answer.ReadAs = view.Describe(&name)
	var result view.Result
	q.answer.FallsThrough = !q.view.FindShort(&result, zone, namespace, service, true)
	q.setResult(&result)
	if err := q.addDetails(&name); err != nil {
		return err
	}
	switch full := trimDot(q.Options.Forward.MainForm(name.Selector)); {
	case !q.ShortNames:
		*q.answer = Explanation{Name: q.answer.Name, ReadAs: "a name of one label", Result: Elsewhere, Reason: "the client's search domains"}
		q.note("this server lacks the option short_names: the service's full name is %s", full)
	case q.asker.Namespace == "" && q.HostNamespace == "":
		q.note("that is for a task in %s: the node itself, and tasks on its network, need the full name %s", namespace, full)
	}
	return nil
}

func (q *question) note(format string, args ...any) {
	q.answer.Notes = append(q.answer.Notes, printable(fmt.Sprintf(format, args...), longestReason))
}

func (q *question) setResult(result *view.Result) {
	e := q.answer
	e.Result = [...]string{view.Present: NoError, view.Absent: NXDomain, view.Unknown: ServFail}[result.Presence]
	e.Reason, e.CNAME = textOf(result.Reason), result.CNAME
	e.Works = result.Presence == view.Present && result.Name.Kind != names.Nothing
	switch {
	case result.Delegated && result.Presence == view.Unknown:
		e.Result, e.Reason = Elsewhere, "names that are answered elsewhere: "+strings.Join(q.view.DelegatedAliases(result.Set), " ")
	case result.Presence == view.Present && !e.Works && e.Reason == "":
		e.Reason = "no records, but names below it exist"
	case result.Address.IsValid():
		e.Addresses = []netip.Addr{result.Address}
	case result.Set != nil && !result.Name.SRVOnly:
		for _, family := range [...]catalog.Addresses{result.Set.V4(), result.Set.V6()} {
			for i := range min(family.Len(), maxAddresses) {
				e.Addresses = append(e.Addresses, family.At(i))
			}
		}
	}
	e.Reason = printable(e.Reason, longestReason)
}

func (q *question) addDetails(name *names.Name) error {
	e := q.answer
	if name.Kind == names.Node {
		e.Notes = q.view.ExplainNodes(name.ID, MaxInstances)
	}
	if name.Kind != names.Instances && name.Kind != names.Virtual {
		return nil
	}
	verdicts := q.view.Verdicts(name.Selector, view.Window{Limit: MaxInstances})
	if err := q.addInstances(verdicts); err != nil {
		return err
	}
	if e.merged = name.Merged; name.Kind == names.Virtual {
		e.Notes, e.Works = q.view.ExplainVirtual(name), e.Works && verdicts.Targets > 0
	}
	if verdicts.Total == 0 && len(e.Notes) == 0 {
		e.Notes = q.view.NearMisses(name.Selector, q.asker.Confined)
	}
	return nil
}

func (q *question) addInstances(verdicts view.Verdicts) error {
	// DNS takes two namespaces that differ only in case for one, but Nomad's ACLs do not.
	if q.asker.Confined && slices.ContainsFunc(verdicts.List, func(v view.Verdict) bool {
		return q.view.Clusters[v.Cluster].Spelling(v.Key, v.Instance).Namespace != q.asker.Namespace
	}) {
		return ErrForeign
	}
	more := q.instances(q.view, verdicts)
	q.answer.Instances.Items = append(q.answer.Instances.Items, more.Items...)
	q.answer.Instances.Total += more.Total
	return nil
}
