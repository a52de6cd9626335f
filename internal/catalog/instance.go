package catalog

import (
	"fmt"
	"hash/fnv"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// MaxTTL is the highest TTL, in seconds, that the Corefile or a tag may set.
const MaxTTL = 3600

// State says whether an instance is in the answers.
type State uint8

// The states of an instance.
const (
	Served State = iota
	// Withheld instances are Unhealthy, and keep their addr and alloc names, or are Unreachable.
	Withheld
	// Skipped instances cannot be put into DNS.
	Skipped
	states
)

func (s State) String() string { return [states]string{"served", "withheld", "skipped"}[s] }

// Instance is a registration, read for DNS. It is never modified once in a snapshot.
// What an answer needs comes first, to take few cache lines.
type Instance struct {
	// IP is valid, or else Host is set, unless the instance is Skipped.
	IP   netip.Addr
	Host *Host
	// Target is the label of the addr name, or the whole name of the Host.
	Target string
	// rank orders instances alike on every server, and evenly over addresses.
	rank uint32
	// Port is 0 if the registration has none that fits into an SRV record.
	Port     uint16
	priority uint16
	// ttl is negative, and weight 0, unless a tag sets them.
	ttl    int16
	weight uint8
	State  State
	// Unreachable is set if the address leads somewhere else from this node. No name gives it.
	Unreachable bool
	// Unhealthy is set if its checks withhold it. Unlike Unreachable, that is the same on every node.
	Unhealthy bool
	// Doubted is set if it is Withheld on a mere doubt. A name that has no other instance gives it.
	Doubted bool
	// LastResort is set if it is Served in spite of a doubt, because the service has no other.
	LastResort bool

	// Reason says why the instance is not Served, or is a LastResort.
	Reason       string
	Registration *registry.Registration
	// labels is nil if the registration's own will do, as they mostly will.
	labels *labels
}

// labels are the texts of a registration that form names, in lower case.
type labels struct {
	datacenter, job string
	tags            []string
}

// Host is what is known of an address that is a name.
type Host struct {
	hostnames.Result
	// Internal names lie in our own zones, and are looked up in the record set.
	Internal bool
}

// Datacenter returns the datacenter in lower case.
func (i *Instance) Datacenter() string {
	if i.labels != nil {
		return i.labels.datacenter
	}
	return i.Registration.Datacenter
}

// job is empty if its ID is no DNS label.
func (i *Instance) job() string {
	if i.labels != nil {
		return i.labels.job
	}
	return i.Registration.Job
}

// Tags returns the tags that form names, in lower case, some perhaps twice.
func (i *Instance) Tags() []string {
	if i.labels != nil {
		return i.labels.tags
	}
	return i.Registration.Tags
}

func (i *Instance) endpoint() netip.AddrPort { return netip.AddrPortFrom(i.IP, i.Port) }

// readInstance reads a registration. It shares what it can with the previous instance.
func readInstance(key registry.Key, registration *registry.Registration, previous *Instance, ownZones names.Zones) Instance {
	instance := Instance{Registration: registration, labels: readLabels(registration, previous), priority: 1, ttl: -1}
	if registration.Port > 0 && registration.Port <= math.MaxUint16 {
		instance.Port = uint16(registration.Port)
	}

	if !names.IsLabel(key.Service) || !names.IsLabel(key.Namespace) {
		instance.Reason = "the service or its namespace has a name that is no DNS label"
	} else {
		instance.Reason = instance.readAddress(registration.Address)
	}
	if instance.Reason != "" {
		instance.State = Skipped
	}
	if instance.Host != nil {
		instance.Host.Internal = ownZones.Match(instance.Target) != nil
	}
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(instance.Target))
	// FNV leaves names that differ in their last letter close together.
	instance.rank = (hash.Sum32() + uint32(instance.Port)) * 0x9e3779b1
	return instance
}

// readAddress returns what is wrong with the address, if anything.
func (i *Instance) readAddress(address string) string {
	text := strings.TrimSpace(address)
	if text == "" {
		return "it has no address"
	}
	if len(text) > 2 && text[0] == '[' && text[len(text)-1] == ']' {
		text = text[1 : len(text)-1]
	}
	if ip, err := netip.ParseAddr(text); err == nil {
		if ip.Zone() != "" || ip.Unmap().IsUnspecified() {
			return fmt.Sprintf("the address %.80q means nothing on another host", address)
		}
		i.IP = ip.Unmap()
		i.Target = names.EndpointLabel(i.endpoint())
		return ""
	}
	host := strings.TrimSuffix(text, ".")
	// A last label of digits is a mistyped IP address, not a top-level domain.
	if !names.IsDomain(host) || strings.Trim(host[strings.LastIndexByte(host, '.')+1:], "0123456789") == "" {
		return fmt.Sprintf("the address %.80q is neither an IP address nor a hostname", address)
	}
	i.Host, i.Target = &Host{}, names.Fold(host)+"."
	return ""
}

func readLabels(r *registry.Registration, previous *Instance) *labels {
	datacenter, job, tags := names.Fold(r.Datacenter), "", r.Tags
	if names.IsLabel(r.Job) {
		job = names.Fold(r.Job)
	}
	if previous != nil && slices.Equal(previous.Registration.Tags, r.Tags) {
		if tags = previous.Tags(); previous.labels != nil && previous.labels.datacenter == datacenter && previous.labels.job == job {
			return previous.labels
		}
	} else if slices.ContainsFunc(tags, func(tag string) bool { return !names.IsDomain(tag) || tag != names.Fold(tag) }) {
		tags = nameTags(tags)
	}
	if datacenter == r.Datacenter && job == r.Job && slices.Equal(tags, r.Tags) {
		return nil
	}
	return &labels{datacenter, job, tags}
}

func nameTags(tags []string) (usable []string) {
	for _, tag := range tags {
		if names.IsDomain(tag) {
			usable = append(usable, names.Fold(tag))
		}
	}
	return usable
}

// tune applies the dns.* tags, and returns a warning for each that has a bad value.
func (i *Instance) tune() (warnings []string) {
	for name, value := range i.Registration.TagOptions() {
		number, err := strconv.ParseUint(value, 10, 16)
		expected := ""
		switch name {
		case "dns.weight":
			if err == nil && number >= 1 && number <= math.MaxUint8 {
				i.weight = uint8(number)
				continue
			}
			expected = "a number from 1 to 255"
		case "dns.priority":
			if err == nil {
				i.priority = uint16(number)
				continue
			}
			expected = "a number from 0 to 65535"
		case "dns.ttl":
			if err == nil && number <= MaxTTL {
				i.ttl = int16(number)
				continue
			}
			expected = "seconds from 0 to 3600"
		case "dns.health":
			if !strings.EqualFold(value, "ignore") {
				expected = `"ignore"`
			}
		}
		if expected != "" {
			warnings = append(warnings, fmt.Sprintf("ignoring the tag %.80q: expected %s", name+"="+value, expected))
		}
	}
	return warnings
}
