package names

import "strings"

// AddrInfix stands between the label of an SRV target and the name that it lies under.
const AddrInfix = "." + addrLabel + "."

// LongestEndpointLabel is the length of the label for a whole IPv6 address and a port of five digits.
const LongestEndpointLabel = 8*len("ffff-") + len("65535")

// TargetParent returns the name that the SRV targets of a lower-case name lie under,
// after their label and AddrInfix. It is empty for the root.
func (z *Zone) TargetParent(name string) string {
	own := z.AddrSuffix[len(AddrInfix):]
	if !z.ParentTargets {
		return own
	}
	// The service's name is what a client puts its prefix before: MongoDB's drivers ask for
	// _mongodb._tcp.docs.service.default.nomad, and take targets under service.default.nomad.
	parent := name
	for strings.HasPrefix(parent, "_") {
		_, parent = cutFirst(parent)
	}
	// The RFC 2782 forms have the service in the prefix.
	if first, rest := cutFirst(parent); first != serviceLabel || parent == name {
		parent = rest
	}
	if !z.Contains(parent) || LongestEndpointLabel+len(AddrInfix)+len(parent) > maxName {
		return own
	}
	return parent
}

// readTarget reads <address>-<port>.addr and ns.addr.
func (n *Name) readTarget(z *Zone, name string) bool {
	label, found := strings.CutSuffix(name, z.AddrSuffix)
	if found && label == nameServerLabel {
		n.Kind = NameServer
		return true
	}
	if !found && z.ParentTargets {
		label, _, found = strings.Cut(name, AddrInfix)
	}
	if !found {
		return false
	}
	endpoint, ok := parseEndpoint(label)
	if ok {
		n.Kind, n.Endpoint = Endpoint, endpoint
	}
	return ok
}

// IsAddrParent reports whether name is the parent of the addr names, which always
// has a descendant in the name server.
func (z *Zone) IsAddrParent(name string) bool { return z.Style != Reverse && name == z.AddrSuffix[1:] }

// TargetsOf returns the name whose children have their SRV targets under this one, or "".
func (z *Zone) TargetsOf(name string) string {
	parent, found := strings.CutPrefix(name, AddrInfix[1:])
	if !found || !z.ParentTargets || !z.Contains(parent) {
		return ""
	}
	return parent
}
