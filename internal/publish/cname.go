package publish

import (
	"cmp"
	"fmt"
	"slices"
)

func isCNAME(value Value) bool { return value.Type == CNAME }

// clash returns a value of theirs that cannot be at one name with ours: a CNAME stands alone.
func clash(ours, theirs values) (Value, bool) {
	both := ours.union(theirs)
	if len(ours) == 0 || len(theirs) == 0 || len(both) == 1 || !slices.ContainsFunc(both.sorted(), isCNAME) {
		return Value{}, false
	}
	return theirs.sorted()[0], true
}

// chooseKind narrows what one cluster desires to what can stand together. Addresses come
// first, and else one hostname: a healthy one, and then one that the name already has.
func chooseKind(desired, healthy, present values) values {
	hostnames := desired.filter(isCNAME)
	if len(hostnames) == 0 || len(hostnames) < len(desired) {
		return desired.minus(hostnames)
	}
	for _, preferred := range []values{healthy.intersect(present), healthy, present} {
		if some := hostnames.intersect(preferred); len(some) > 0 {
			hostnames = some
			break
		}
	}
	return valuesOf(hostnames.sorted()[:1])
}

// findClash returns why the desired values cannot join what stays at the name.
func findClash(z *zone, name string, desired values, staying []claim) outcome {
	for _, c := range staying {
		if value, found := clash(desired, c.values); found {
			return outcome{Foreign, fmt.Sprintf("the owner %s has %v there, and a CNAME stands alone", c.owner, value)}
		}
	}
	var other Type
	for _, r := range z.nodes[name].records {
		if r.Data == "" {
			other = cmp.Or(other, r.Type)
		}
	}
	if other != "" && len(desired.filter(isCNAME)) > 0 {
		return outcome{Foreign, fmt.Sprintf("it holds a record of type %s, and a CNAME stands alone", other)}
	}
	return outcome{}
}
