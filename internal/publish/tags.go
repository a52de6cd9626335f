package publish

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const (
	nameTag    = "dns.publish"
	addressTag = "dns.publish.address"
	ttlTag     = "dns.ttl"

	// maxTags limits each of the two kinds of tag on one instance.
	maxTags = 100
	// maxRecords limits the work that one service can cause.
	maxRecords = 100_000
	// maxRejections limits what is kept and logged about one service.
	maxRejections = 10
	// longestHostname fits into one string of a claim.
	longestHostname = 255 - len("cname=.")
)

// Instance is what publishing needs to know of a registration.
type Instance struct {
	Registration *registry.Registration
	// IP is not valid if the registration has none, and Port is 0.
	IP                     netip.Addr
	Port, Priority, Weight uint16
	// Hostname is set if that is what it has registered, and it lies outside our own zones.
	Hostname  string
	Unhealthy bool
}

// readService yields what a service's tags ask for, and adds why any of them were rejected.
func (s *Settings) readService(namespace string, instances []Instance, rejections *[]string) iter.Seq[desiredRecord] {
	reject := func(rejection string) {
		if len(*rejections) < maxRejections && !slices.Contains(*rejections, rejection) {
			*rejections = append(*rejections, rejection)
		}
	}
	return func(yield func(desiredRecord) bool) {
		asked := 0
		// hasRecords is noted only with exclude.
		hasRecords := map[string]bool{}
		for i := range instances {
			tags := readTags(instances[i].Registration, s.TTL)
			for _, text := range tags.names {
				name := absolute(text)
				if s.leavesToOtherZone(name) {
					continue
				}
				records, err := s.readTag(namespace, name, &tags, &instances[i])
				if err != nil {
					reject(fmt.Sprintf("%+.80q: %v", text, err))
				}
				if err == nil && len(s.Exclude) > 0 {
					hasRecords[name] = hasRecords[name] || len(records) > 0
				}
				if asked += max(len(records), 1); asked > maxRecords {
					reject(fmt.Sprintf("more than %d records", maxRecords))
					return
				}
				for _, r := range records {
					if !yield(r) {
						return
					}
				}
			}
		}
		for _, name := range slices.Sorted(maps.Keys(hasRecords)) {
			if !hasRecords[name] {
				reject(fmt.Sprintf("%+.80q: exclude covers all of its addresses", name))
			}
		}
	}
}

// IsTagged reports whether a registration asks to be published.
func IsTagged(registration *registry.Registration) bool {
	return len(readTags(registration, 0).names) > 0
}

type tags struct {
	names, addresses []string
	ttl              uint32
}

func readTags(registration *registry.Registration, standardTTL uint32) tags {
	t := tags{ttl: standardTTL}
	for name, value := range registration.TagOptions() {
		switch name {
		case nameTag:
			t.names = append(t.names, value)
		case addressTag:
			t.addresses = append(t.addresses, value)
		case ttlTag:
			// The catalog warns of a bad one.
			if seconds, err := strconv.ParseUint(value, 10, 16); err == nil && seconds <= catalog.MaxTTL {
				t.ttl = uint32(seconds)
			}
		}
	}
	return t
}

func absolute(name string) string { return names.Fold(strings.TrimSuffix(name, ".")) + "." }

func isSRVName(name string) bool { return strings.HasPrefix(name, "_") }

func within(name, zone string) bool { return name == zone || strings.HasSuffix(name, "."+zone) }

// leavesToOtherZone reports whether another of the stanza's zones is a closer match.
func (s *Settings) leavesToOtherZone(name string) bool {
	return slices.ContainsFunc(s.OtherZones, func(other string) bool {
		return within(name, other) && (!within(name, s.Zone) || len(other) > len(s.Zone))
	})
}

func (s *Settings) readTag(namespace, name string, tags *tags, instance *Instance) ([]desiredRecord, error) {
	if len(tags.names) > maxTags || len(tags.addresses) > maxTags {
		return nil, fmt.Errorf("the instance has more than %d such tags", maxTags)
	}
	if err := s.checkName(namespace, name); err != nil {
		return nil, err
	}
	if hostname := tags.hostname(instance); hostname != "" {
		if err := s.checkCNAME(name, hostname); err != nil {
			return nil, err
		}
		return []desiredRecord{{name: name, value: Value{CNAME, hostname}, ttl: tags.ttl, unhealthy: instance.Unhealthy}}, nil
	}
	addresses, err := tags.readAddresses(instance.IP)
	if err != nil {
		return nil, err
	}
	isSRV := isSRVName(name)
	if isSRV && instance.Port == 0 {
		return nil, errors.New("an SRV record needs a port, and the instance has none")
	}

	var records []desiredRecord
	for _, address := range addresses {
		if s.excludes(address) {
			continue
		}
		if !address.IsGlobalUnicast() {
			return nil, fmt.Errorf("%s does not lead to the instance from elsewhere: give an address that does with the tag %s", address, addressTag)
		}
		value := Value{AAAA, address.String()}
		if address.Is4() {
			value.Type = A
		}
		if isSRV {
			target := targetName(address, s.Zone)
			records = append(records, desiredRecord{name: target, value: value, ttl: tags.ttl})
			value = Value{SRV, fmt.Sprint(instance.Priority, instance.Weight, instance.Port) + " " + target}
		}
		records = append(records, desiredRecord{name: name, value: value, ttl: tags.ttl, unhealthy: instance.Unhealthy})
	}
	return records, nil
}

func (s *Settings) checkName(namespace, name string) error {
	labels := strings.Split(name, ".")
	switch {
	case !names.IsDomain(strings.TrimPrefix(strings.TrimSuffix(name, "."), "*.")):
		return errors.New("it is not a domain name")
	case !within(name, s.Zone):
		return fmt.Errorf("it is not in the zone %s", s.Zone)
	case within(name, reservedLabel+s.Zone), s.isTarget(name):
		return errors.New("the name is reserved")
	case !names.Fits(claimName(name, s.Zone)):
		return errors.New("it is too long to leave room for its ownership record")
	case strings.HasPrefix(labels[0], "_") && !strings.HasPrefix(labels[1], "_"):
		return errors.New("expected _service._protocol at the start of an SRV name")
	case name == s.Zone && !s.allows(namespace, name):
		return fmt.Errorf("no allow line gives the apex, %s, to the namespace %+.64q", Apex, namespace)
	case !s.allows(namespace, name):
		return fmt.Errorf("no allow line gives it to the namespace %+.64q", namespace)
	}
	return nil
}

func (s *Settings) checkCNAME(name, hostname string) error {
	switch {
	case name == s.Zone:
		return errors.New("the apex cannot be a CNAME: expected an IP address")
	case isSRVName(name):
		return errors.New("an SRV record needs an IP address for its target")
	case hostname == name:
		return errors.New("it would be a CNAME to itself")
	case strings.Count(hostname, ".") == 1 || within(hostname, "localhost.") || within(hostname, "local."):
		return fmt.Errorf("%s does not lead to the instance from elsewhere", hostname)
	}
	return nil
}

// hostname returns the target of the instance's CNAME, or "" if it has addresses instead.
func (t *tags) hostname(instance *Instance) string {
	text := instance.Hostname
	if len(t.addresses) > 0 {
		text = t.addresses[0]
	}
	text = strings.TrimSuffix(text, ".")
	// A last label of digits is a mistyped IP address.
	if len(t.addresses) > 1 || !names.IsDomain(text) || len(text) > longestHostname || strings.Trim(text[strings.LastIndexByte(text, '.')+1:], "0123456789") == "" {
		return ""
	}
	return absolute(text)
}

func (s *Settings) isTarget(name string) bool { return within(name, targetsLabel+s.Zone) }

// readAddresses never falls back from a bad tag: the registered address may be private.
func (t *tags) readAddresses(registered netip.Addr) ([]netip.Addr, error) {
	if len(t.addresses) == 0 && !registered.IsValid() {
		return nil, fmt.Errorf("the instance has no address that can be published: give one with the tag %s", addressTag)
	}
	if len(t.addresses) == 0 {
		return []netip.Addr{registered}, nil
	}
	var addresses []netip.Addr
	for _, text := range t.addresses {
		address, err := netip.ParseAddr(text)
		if err != nil || address.Zone() != "" {
			return nil, fmt.Errorf("%s is %+.60q, expected IP addresses or one hostname", addressTag, text)
		}
		addresses = append(addresses, address.Unmap())
	}
	return addresses, nil
}
