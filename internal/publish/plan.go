package publish

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// intent is what one owner wants of one name.
type intent struct {
	name, owner string
	ttl         uint32
	limits      *Limits
	// desired includes healthy.
	desired, healthy values
	// previous is our claim as we last knew it, in case somebody has deleted it.
	previous values
	// keep forbids removing our values that are not desired, but for those withdrawn.
	keep      bool
	withdrawn values
	// keepOthers forbids removing what dead owners have left.
	keepOthers bool
	// frozen forbids adding.
	frozen bool
	// adopt permits claiming the healthy values that nobody claims.
	adopt bool
	// owners holds those that are not alive.
	owners map[string]ownerState
}

// plan is the update that brings a name in line with an intent.
type plan struct {
	Update
	// claim is our values after the update.
	claim                   values
	added, removed, adopted values
	// withheld holds the desired values that are left out as unhealthy, or for a CNAME's sake.
	withheld values
	// repairs is set if the update puts back something that somebody deleted.
	repairs bool
	// evicted lists the dead owners whose values the update removes.
	evicted []string
	// kept counts the values that stay only because of intent.keep.
	kept int
	// spared is set if a dead owner stays only because of intent.keepOthers.
	spared bool
	// obstacle is why not all can be added, if the zone or a limit is the reason.
	obstacle outcome
}

// makePlan is a pure function: it changes neither argument.
func makePlan(z *zone, in intent) plan {
	claims, err := z.claims(in.name)
	if err != nil {
		return plan{claim: in.previous, obstacle: outcome{Unreadable, err.Error()}}
	}
	present := z.values(in.name)
	recorded := claimed(claims, in.owner)
	others := slices.DeleteFunc(slices.Clone(claims), func(c claim) bool { return c.owner == in.owner })
	ours := recorded
	if !in.frozen {
		ours = ours.union(in.previous.intersect(present).minus(claimedValues(others)))
	}
	unclaimed := present.minus(ours).minus(claimedValues(others))

	var p plan
	ofOneKind := chooseKind(in.desired, in.healthy, present)
	desired := withinLimits(ofOneKind, &in, present)
	if in.adopt && !in.frozen && findObstacle(z, in, nil).state == "" {
		p.adopted = unclaimed.intersect(desired).intersect(in.healthy)
		ours, unclaimed = ours.union(p.adopted), unclaimed.minus(p.adopted)
	}
	living := slices.DeleteFunc(slices.Clone(others), func(c claim) bool { return in.owners[c.owner] != alive })
	staying := living
	if in.keepOthers {
		staying = others
	}
	p.obstacle = cmp.Or(findObstacle(z, in, unclaimed), findClash(z, in.name, desired, staying))
	possible := desired.union(ours)
	if in.frozen || p.obstacle.state != "" {
		possible = ours.intersect(present)
	}
	p.claim = dropUnhealthy(desired.intersect(possible), in.healthy, claimedValues(living).intersect(present))
	p.withheld = in.desired.minus(in.healthy.intersect(desired)).minus(p.claim)
	var kept values
	if in.keep {
		kept = possible.minus(in.desired).minus(in.withdrawn)
	}
	if _, found := clash(p.claim, kept); found {
		p.claim = nil
	}
	serving := len(p.claim) > 0
	p.claim, p.kept = p.claim.union(kept), len(kept)

	var remaining []claim
	for _, c := range others {
		evictable := in.owners[c.owner] == abandoned || in.owners[c.owner] == dead && serving
		if evictable && !in.keepOthers {
			p.evicted = append(p.evicted, c.owner)
		} else {
			remaining, p.spared = append(remaining, c), p.spared || evictable
		}
	}
	after := unclaimed.union(claimedValues(remaining).intersect(present)).union(p.claim)
	p.added, p.removed = after.minus(present), present.minus(after)
	p.repairs = len(p.claim.intersect(recorded.union(in.previous)).minus(recorded.intersect(present))) > 0

	if len(p.claim) > 0 {
		remaining = append(remaining, ownClaim(claims, in, p.claim))
	}
	p.Changes = changes(z, in.name, remaining, after, p.obstacle.state == Foreign)
	if len(p.Changes) > 0 {
		p.Conditions = conditions(z, in.name, p.evicted)
	}
	if len(desired) < len(ofOneKind) {
		p.obstacle = cmp.Or(p.obstacle, outcome{Refused, fmt.Sprintf("it has more values than the provider's limit, which is %d of them", len(desired))})
	}
	return p
}

func claimedValues(claims []claim) values {
	all := values{}
	for _, c := range claims {
		maps.Copy(all, c.values)
	}
	return all
}

// findObstacle minds no record of another type, such as MX or TXT.
func findObstacle(z *zone, in intent, unclaimed values) outcome {
	if cut := z.delegation(in.name); cut != "" {
		return outcome{Foreign, "an NS or DNAME record at " + cut + " leads elsewhere"}
	}
	if opaque := z.rrset(in.name, opaqueType).Data; len(opaque) > 0 {
		return outcome{Foreign, "it holds " + opaque[0]}
	}
	if len(unclaimed) > 0 {
		return outcome{Foreign, fmt.Sprintf("it holds %v, which no owner claims", unclaimed.sorted()[0])}
	}
	return outcome{}
}

// withinLimits returns as many values as one claim can have: the healthy first, and then those that are there.
func withinLimits(desired values, in *intent, present values) values {
	fitting := values{}
	bytes := len((&claim{owner: in.owner, ttl: in.ttl}).encode())
	for _, preferred := range []values{in.healthy.intersect(present), in.healthy, present, desired} {
		for _, value := range desired.intersect(preferred).minus(fitting).sorted() {
			if bytes += len(` "="`) + len(value.Type) + len(value.Data); bytes > in.limits.MaxClaimBytes || len(fitting) == in.limits.MaxValues {
				return fitting
			}
			fitting[value] = struct{}{}
		}
	}
	return fitting
}

// dropUnhealthy leaves an unhealthy value in if there would be no other of its type.
func dropUnhealthy(desired, healthy, ofOthers values) values {
	served := map[Type]bool{}
	for value := range desired.intersect(healthy).union(ofOthers) {
		served[value.Type] = true
	}
	return desired.filter(func(value Value) bool { return healthy.has(value) || !served[value.Type] })
}

// ownClaim keeps the record's text if it says the same, since a later release may have added keys.
func ownClaim(claims []claim, in intent, ours values) claim {
	for _, c := range claims {
		if c.owner == in.owner && (c.ttl == in.ttl || len(in.desired) == 0) && maps.Equal(c.values, ours) {
			return c
		}
	}
	c := claim{owner: in.owner, ttl: in.ttl, values: ours}
	c.text = c.encode()
	return c
}

// changes gives a set the lowest TTL of its claims, on which all owners agree. A
// TTL alone is no reason to write, since a server may impose its own.
func changes(z *zone, name string, claims []claim, after values, keepTTL bool) []Change {
	oldClaims := z.claimSet(name)
	newClaims := RRset{Name: oldClaims.Name, Type: TXT}
	for i, c := range claims {
		newClaims.Data = append(newClaims.Data, c.text)
		if i == 0 || c.ttl < newClaims.TTL {
			newClaims.TTL = c.ttl
		}
	}
	slices.Sort(newClaims.Data)

	var all []Change
	claimsChange := !slices.Equal(oldClaims.Data, newClaims.Data)
	if claimsChange {
		all = append(all, Change{oldClaims, newClaims})
	}
	for _, rrtype := range publishedTypes(name) {
		old := z.rrset(name, rrtype)
		set := RRset{Name: name, Type: rrtype, TTL: newClaims.TTL, Data: after.data(rrtype)}
		if keepTTL {
			set.TTL = old.TTL
		}
		if !slices.Equal(old.Data, set.Data) || claimsChange && len(set.Data) > 0 && old.TTL != set.TTL {
			all = append(all, Change{old, set})
		}
	}
	// A CNAME and addresses replace each other only if the set that goes comes first.
	slices.SortStableFunc(all, func(a, b Change) int { return cmp.Compare(min(len(a.New.Data), 1), min(len(b.New.Data), 1)) })
	return all
}

// conditions covers the CNAME because servers silently drop an address that is added
// beside one, and the heartbeats of the evicted because they may just have returned.
func conditions(z *zone, name string, evicted []string) []RRset {
	sets := []RRset{z.claimSet(name)}
	for _, owner := range evicted {
		sets = append(sets, z.heartbeatSet(owner))
	}
	for _, rrtype := range publishedTypes(name) {
		sets = append(sets, z.rrset(name, rrtype))
	}
	return sets
}
