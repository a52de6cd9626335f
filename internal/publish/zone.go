package publish

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// zone is what we know of the outside zone.
type zone struct {
	origin string
	names  map[string]map[Type]*RRset
	// pointedTo counts the SRV records of each target.
	pointedTo map[string]int
	// claimsBy counts the claims of each owner.
	claimsBy map[string]int
	// beating holds the owners that have a heartbeat record.
	beating map[string]struct{}
}

func newZone(origin string) *zone {
	return &zone{origin: origin, names: map[string]map[Type]*RRset{},
		pointedTo: map[string]int{}, claimsBy: map[string]int{}, beating: map[string]struct{}{}}
}

// apply returns the names whose plans the diff can change, or else all.
func (z *zone) apply(diff Diff) (touched []string, all bool) {
	if diff.Whole {
		*z = *newZone(z.origin)
	}
	all = diff.Whole
	for _, record := range diff.Records {
		if !z.edit(record) {
			continue
		}
		z.index(record)
		all = all || record.Type == NS || record.Type == DNAME
		if all {
			continue
		}
		name, isClaim := claimedName(record.Name, z.origin)
		switch {
		case isClaim:
			touched = append(touched, name)
		case record.Type == SRV:
			touched = append(touched, record.Name, record.target())
		default:
			touched = append(touched, record.Name)
		}
	}
	return touched, all
}

// edit reports whether the record changed anything.
func (z *zone) edit(record Record) bool {
	set := z.rrset(record.Name, record.Type)
	at, found := slices.BinarySearch(set.Data, record.Data)
	if found != record.Removed {
		return false
	}
	if record.Removed {
		set.Data = slices.Delete(set.Data, at, at+1)
	} else {
		set.Data, set.TTL = slices.Insert(set.Data, at, record.Data), record.TTL
	}

	if z.names[set.Name] == nil {
		z.names[set.Name] = map[Type]*RRset{}
	}
	z.names[set.Name][set.Type] = &set
	if len(set.Data) == 0 {
		delete(z.names[set.Name], set.Type)
	}
	if len(z.names[set.Name]) == 0 {
		delete(z.names, set.Name)
	}
	return true
}

func (z *zone) index(record Record) {
	count := func(counts map[string]int, key string) {
		if record.Removed {
			counts[key]--
		} else {
			counts[key]++
		}
		if counts[key] == 0 {
			delete(counts, key)
		}
	}
	if record.Type == SRV {
		count(z.pointedTo, record.target())
	}
	if record.Type != TXT {
		return
	}
	if _, isClaim := claimedName(record.Name, z.origin); isClaim {
		if c, err := decodeClaim(record.Data); err == nil {
			count(z.claimsBy, c.owner)
		}
	}
	if owner, isHeartbeat := strings.CutSuffix(record.Name, ownersLabels+z.origin); isHeartbeat {
		z.beating[owner] = struct{}{}
		if z.names[record.Name][TXT] == nil {
			delete(z.beating, owner)
		}
	}
}

// rrset returns a set, whose data is sorted and valid until the next apply.
func (z *zone) rrset(name string, rrtype Type) RRset {
	if set := z.names[name][rrtype]; set != nil {
		return *set
	}
	return RRset{Name: name, Type: rrtype}
}

// publishedTypes are those that a claim can list.
func publishedTypes() []Type { return []Type{A, AAAA, SRV} }

// values returns what the name holds of the published types.
func (z *zone) values(name string) values {
	present := values{}
	for _, rrtype := range publishedTypes() {
		for _, data := range z.rrset(name, rrtype).Data {
			present[Value{rrtype, data}] = struct{}{}
		}
	}
	return present
}

// claims fails if there is one that it cannot read, since that may cover any value.
func (z *zone) claims(name string) ([]claim, error) {
	set := z.rrset(claimName(name, z.origin), TXT)
	claims := make([]claim, len(set.Data))
	for i, text := range set.Data {
		c, err := decodeClaim(text)
		if err != nil {
			return nil, fmt.Errorf("cannot read a record at %s: %w", set.Name, err)
		}
		claims[i] = c
	}
	return claims, nil
}

// claimed returns the values that an owner claims.
func claimed(claims []claim, owner string) values {
	all := values{}
	for _, c := range claims {
		if c.owner == owner {
			maps.Copy(all, c.values)
		}
	}
	return all
}

// claimedNames returns every name that somebody claims.
func (z *zone) claimedNames() []string {
	var all []string
	for name := range z.names {
		if subject, isClaim := claimedName(name, z.origin); isClaim {
			all = append(all, subject)
		}
	}
	return all
}

// owners returns everyone who has a heartbeat or a claim.
func (z *zone) owners() map[string]struct{} {
	owners := maps.Clone(z.beating)
	for owner := range z.claimsBy {
		owners[owner] = struct{}{}
	}
	return owners
}

func (z *zone) heartbeatSet(owner string) RRset { return z.rrset(heartbeatName(owner, z.origin), TXT) }

// heartbeat returns the zero value if the owner has none.
func (z *zone) heartbeat(owner string) (heartbeat, error) {
	set := z.heartbeatSet(owner)
	if len(set.Data) == 0 {
		return heartbeat{}, nil
	}
	if len(set.Data) > 1 {
		return heartbeat{}, fmt.Errorf("%s holds %d TXT records, expected one", set.Name, len(set.Data))
	}
	beat, err := decodeHeartbeat(set.Data[0])
	if err != nil {
		return heartbeat{}, fmt.Errorf("cannot read the record at %s: %w", set.Name, err)
	}
	return beat, nil
}

// delegation returns the name whose NS or DNAME record hides this one, or "".
func (z *zone) delegation(name string) string {
	for ; len(name) >= len(z.origin); _, name, _ = strings.Cut(name, ".") {
		if z.names[name][DNAME] != nil || name != z.origin && z.names[name][NS] != nil {
			return name
		}
	}
	return ""
}
