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

// Instance is a registration, read for DNS. It is never modified once in a snapshot, and fits one cache line.
type Instance struct {
	// IP is valid, or else Host is set, unless the instance is Skipped.
	IP netip.Addr
	// Target is the label of the addr name, or the whole name of the Host.
	Target string
	// rank orders instances alike on every server, and evenly over addresses.
	rank uint32
	// Port is 0 if the registration has none that fits into an SRV record.
	Port  uint16
	State State
	// completed is set once it has been through draft.complete.
	completed    bool
	Registration *registry.Registration
	*details
}

// details are the same for most instances. So they are shared, and changed only by setDetails.
type details struct {
	Host     *Host
	priority uint16
	badTags  uint16
	// ttl is negative, and weight 0, unless a tag sets them.
	ttl    int16
	weight uint8
	// Unreachable is set if the address leads somewhere else from this node. No name gives it.
	Unreachable bool
	// Unhealthy is set if its checks withhold it. Unlike Unreachable, that is the same on every node.
	Unhealthy bool
	// Doubted is set if it is Withheld on a mere doubt. A name that has no other instance gives it.
	Doubted bool
	// LastResort is set if it is Served in spite of a doubt, because the service has no other.
	LastResort bool

	// Reason says why the instance is not Served, or is a LastResort.
	Reason string
	// labels is nil if the registration's own will do, as they mostly will.
	labels *labels
}

var usualDetails = &details{priority: 1, ttl: -1}

// setDetails takes no memory if they are the usual ones, or those of a neighbor, which may be nil.
func (i *Instance) setDetails(d details, neighbor *Instance) {
	switch {
	case i.details != nil && d == *i.details:
	case d == *usualDetails:
		i.details = usualDetails
	case neighbor != nil && d == *neighbor.details:
		i.details = neighbor.details
	default:
		i.details = new(d)
	}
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
	instance, d := Instance{Registration: registration}, *usualDetails
	if registration.Port > 0 && registration.Port <= math.MaxUint16 {
		instance.Port = uint16(registration.Port)
	}
	if names.IsLabel(key.Service) && names.IsLabel(key.Namespace) {
		instance.IP, instance.Target, d.Reason = readAddress(registration.Address)
	} else {
		d.Reason = "the service or its namespace has a name that is no DNS label"
	}
	switch {
	case d.Reason != "":
		instance.State = Skipped
	case instance.IP.IsValid():
		instance.Target = names.EndpointLabel(instance.endpoint())
	default:
		d.Host = &Host{Internal: ownZones.Match(instance.Target) != nil}
	}
	badTags := len(d.tune(registration))
	d.labels, d.badTags = readLabels(registration, previous), uint16(min(badTags, math.MaxUint16))
	instance.setDetails(d, previous)

	hash := fnv.New32a()
	_, _ = hash.Write([]byte(instance.Target))
	// FNV leaves names that differ in their last letter close together.
	instance.rank = (hash.Sum32() + uint32(instance.Port)) * 0x9e3779b1
	return instance
}

// readAddress returns one of its three results.
func readAddress(address string) (ip netip.Addr, host, problem string) {
	text := strings.TrimSpace(address)
	if text == "" {
		return ip, "", "it has no address"
	}
	if len(text) > 2 && text[0] == '[' && text[len(text)-1] == ']' {
		text = text[1 : len(text)-1]
	}
	if parsed, err := netip.ParseAddr(text); err == nil {
		if parsed.Zone() != "" || parsed.Unmap().IsUnspecified() {
			return ip, "", fmt.Sprintf("the address %.80q means nothing on another host", address)
		}
		return parsed.Unmap(), "", ""
	}
	host = strings.TrimSuffix(text, ".")
	// A last label of digits is a mistyped IP address, not a top-level domain.
	if !names.IsDomain(host) || strings.Trim(host[strings.LastIndexByte(host, '.')+1:], "0123456789") == "" {
		return ip, "", fmt.Sprintf("the address %.80q is neither an IP address nor a hostname", address)
	}
	return ip, names.Fold(host) + ".", ""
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
func (d *details) tune(registration *registry.Registration) (warnings []string) {
	for name, value := range registration.TagOptions() {
		number, err := strconv.ParseUint(value, 10, 16)
		expected := ""
		switch name {
		case "dns.weight":
			if err == nil && number >= 1 && number <= math.MaxUint8 {
				d.weight = uint8(number)
				continue
			}
			expected = "a number from 1 to 255"
		case "dns.priority":
			if err == nil {
				d.priority = uint16(number)
				continue
			}
			expected = "a number from 0 to 65535"
		case "dns.ttl":
			if err == nil && number <= MaxTTL {
				d.ttl = int16(number)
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
