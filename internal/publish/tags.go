package publish

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const (
	nameTag    = "dns.publish"
	addressTag = "dns.publish.address"

	// maxTags limits each of the two kinds of tag on one instance.
	maxTags = 100
	// maxRejections limits what is kept and logged about one service.
	maxRejections = 10
)

// Instance is what publishing needs to know of a registration.
type Instance struct {
	Registration *registry.Registration
	// IP is not valid if the registration has none, and Port is 0.
	IP                     netip.Addr
	Port, Priority, Weight uint16
	Unhealthy              bool
}

// desiredRecord is a record that a tag asks for.
type desiredRecord struct {
	name      string
	value     Value
	unhealthy bool
}

// readService returns what a service's tags ask for, and why any of them were rejected.
func (s *Settings) readService(namespace string, instances []Instance) (records []desiredRecord, rejections []string) {
	for i := range instances {
		tags := readTags(instances[i].Registration)
		for _, text := range tags.names {
			name := names.Fold(strings.TrimSuffix(text, ".")) + "."
			if s.leavesToOtherZone(name) {
				continue
			}
			more, err := s.readTag(namespace, name, &tags, &instances[i])
			records = append(records, more...)
			if err == nil {
				continue
			}
			rejection := fmt.Sprintf("%+.80q: %v", text, err)
			if len(rejections) < maxRejections && !slices.Contains(rejections, rejection) {
				rejections = append(rejections, rejection)
			}
		}
	}
	return records, rejections
}

// IsTagged reports whether a registration asks to be published.
func IsTagged(registration *registry.Registration) bool { return len(readTags(registration).names) > 0 }

type tags struct {
	names, addresses []string
}

func readTags(registration *registry.Registration) tags {
	var t tags
	for name, value := range registration.TagOptions() {
		switch name {
		case nameTag:
			t.names = append(t.names, value)
		case addressTag:
			t.addresses = append(t.addresses, value)
		}
	}
	return t
}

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
	addresses, err := tags.readAddresses(instance.IP)
	if err != nil {
		return nil, err
	}
	isSRV := strings.HasPrefix(name, "_")
	if isSRV && instance.Port == 0 {
		return nil, errors.New("an SRV record needs a port, and the instance has none")
	}

	var records []desiredRecord
	for _, address := range addresses {
		value := Value{AAAA, address.String()}
		if address.Is4() {
			value.Type = A
		}
		if isSRV {
			target := targetName(address, s.Zone)
			records = append(records, desiredRecord{name: target, value: value})
			value = Value{SRV, fmt.Sprint(instance.Priority, instance.Weight, instance.Port) + " " + target}
		}
		records = append(records, desiredRecord{name, value, instance.Unhealthy})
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
	case name == s.Zone:
		return errors.New("the zone's apex holds records that are not ours")
	case within(name, reservedLabel+s.Zone), s.isTarget(name):
		return errors.New("the name is reserved")
	case !names.Fits(claimName(name, s.Zone)):
		return errors.New("it is too long to leave room for its ownership record")
	case strings.HasPrefix(labels[0], "_") && !strings.HasPrefix(labels[1], "_"):
		return errors.New("expected _service._protocol at the start of an SRV name")
	case !s.allows(namespace, name):
		return fmt.Errorf("no allow line gives it to the namespace %+.64q", namespace)
	}
	return nil
}

func (s *Settings) isTarget(name string) bool { return within(name, targetsLabel+s.Zone) }

// readAddresses never falls back from a bad tag: the registered address may be private.
func (t *tags) readAddresses(registered netip.Addr) ([]netip.Addr, error) {
	if len(t.addresses) == 0 && !registered.IsValid() {
		return nil, fmt.Errorf("the instance has no IP address: give one with the tag %s", addressTag)
	}
	if len(t.addresses) == 0 {
		return []netip.Addr{registered}, nil
	}
	var addresses []netip.Addr
	for _, text := range t.addresses {
		address, err := netip.ParseAddr(text)
		if err != nil || address.Zone() != "" || address.Unmap().IsUnspecified() {
			return nil, fmt.Errorf("%s is %+.60q, expected an IP address", addressTag, text)
		}
		addresses = append(addresses, address.Unmap())
	}
	return addresses, nil
}
