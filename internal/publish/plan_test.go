package publish

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
)

const planZone = "example.test."

// set reads "10.0.0.1 2001:db8::1 host.example.".
func set(text string) values {
	all := values{}
	for data := range strings.FieldsSeq(text) {
		value := Value{A, data}
		if strings.Contains(data, ":") {
			value.Type = AAAA
		} else if strings.HasSuffix(data, ".") {
			value.Type = CNAME
		}
		all[value] = struct{}{}
	}
	return all
}

// zoneWith reads what the name holds: "owner: values" is a claim, and "TYPE data" a record.
func zoneWith(name string, lines []string) *zone {
	z := newZone(planZone, 8, false)
	z.track(name, "")
	for _, line := range lines {
		first, rest, _ := strings.Cut(line, " ")
		value := Value{Type(first), rest}
		if owner, isClaim := strings.CutSuffix(first, ":"); isClaim {
			value = Value{claimType, (&claim{owner: owner, ttl: 30, values: set(rest)}).encode()}
		}
		z.edit(name, record{value, 30}, false)
	}
	return z
}

func summarize(p plan) string {
	var parts []string
	for _, change := range p.Changes {
		if change.New.Type != TXT {
			parts = append(parts, fmt.Sprint(change.New.Type, change.New.Data, change.New.TTL))
			continue
		}
		var claims []string
		for _, text := range change.New.Data {
			c, _ := decodeClaim(text)
			claims = append(claims, fmt.Sprint(c.owner, ":", len(c.values)))
		}
		parts = append(parts, fmt.Sprint("claims", claims))
	}
	for word, is := range map[string]bool{"repair": p.repairs, "held": p.kept > 0 || p.spared, string(p.obstacle.state): p.obstacle.state != ""} {
		if is {
			parts = append(parts, word)
		}
	}
	return strings.Join(parts, " ")
}

func TestMakePlan(t *testing.T) {
	type lines = []string
	var (
		ours       = lines{"east: 10.0.0.1", "A 10.0.0.1"}
		theirs     = lines{"west: 10.1.0.1", "A 10.1.0.1"}
		both       = slices.Concat(ours, theirs)
		alias      = lines{"east: a.example.", "CNAME a.example."}
		theirAlias = lines{"west: a.example.", "CNAME a.example."}
		westDead   = map[string]ownerState{"west": dead}
	)
	for what, row := range map[string]struct {
		zone lines
		// want is healthy, and ill is not.
		want, ill string
		intent
		plan string
	}{
		"a new name":         {want: "10.0.0.1 2001:db8::1", plan: "claims[east:2] A[10.0.0.1] 30 AAAA[2001:db8::1] 30"},
		"nothing to do":      {zone: both, want: "10.0.0.1"},
		"a move":             {zone: both, want: "10.0.0.2", plan: "claims[east:1 west:1] A[10.0.0.2 10.1.0.1] 30"},
		"the last one goes":  {zone: ours, plan: "claims[] A[] 0"},
		"joining a value":    {zone: theirs, want: "10.1.0.1", plan: "claims[east:1 west:1]"},
		"leaving a value":    {zone: append(lines{"east: 10.1.0.1"}, theirs...), plan: "claims[west:1]"},
		"the lowest TTL":     {zone: both, want: "10.0.0.1", intent: intent{ttl: 7}, plan: "claims[east:1 west:1] A[10.0.0.1 10.1.0.1] 7"},
		"a higher TTL":       {zone: both, want: "10.0.0.1", intent: intent{ttl: 99}, plan: "claims[east:1 west:1]"},
		"unhealthy":          {zone: both, ill: "10.0.0.1", plan: "claims[west:1] A[10.1.0.1] 30"},
		"unhealthy and last": {zone: ours, ill: "10.0.0.1"},

		"a deleted address":     {zone: ours[:1], want: "10.0.0.1", plan: "A[10.0.0.1] 30 repair"},
		"a deleted claim":       {zone: ours[1:], want: "10.0.0.1", intent: intent{previous: set("10.0.0.1")}, plan: "claims[east:1] repair"},
		"another's deleted one": {zone: append(lines{theirs[0]}, ours...), want: "10.0.0.1"},
		"frozen only removes":   {zone: both, want: "10.0.0.2", intent: intent{frozen: true}, plan: "claims[west:1] A[10.1.0.1] 30"},

		"doubt keeps":           {zone: ours, intent: intent{keep: true}, plan: "held"},
		"but not the withdrawn": {zone: ours, intent: intent{keep: true, withdrawn: set("10.0.0.1")}, plan: "claims[] A[] 0"},

		"a dead owner":           {zone: both, want: "10.0.0.1", intent: intent{owners: westDead}, plan: "claims[east:1] A[10.0.0.1] 30"},
		"a dead owner, alone":    {zone: theirs, intent: intent{owners: westDead}},
		"a dead owner, in doubt": {zone: both, want: "10.0.0.1", intent: intent{owners: westDead, keepOthers: true}, plan: "held"},
		"an abandoned name":      {zone: theirs, intent: intent{owners: map[string]ownerState{"west": abandoned}}, plan: "claims[] A[] 0"},

		"a foreign address":     {zone: lines{"AAAA 2001:db8::9"}, want: "10.0.0.1", plan: "foreign"},
		"a foreign CNAME":       {zone: lines{"CNAME host.example."}, want: "10.0.0.1", plan: "foreign"},
		"a delegation":          {zone: lines{"NS ns.example."}, want: "10.0.0.1", plan: "foreign"},
		"ours leaves a foreign": {zone: append(lines{"A 192.0.2.1"}, ours...), want: "10.0.0.2", plan: "claims[] A[192.0.2.1] 30 foreign"},
		"other types":           {zone: lines{"MX 1 mx.example.", `TXT "spf"`, "SRV 1 1 1 x."}, want: "10.0.0.1", plan: "claims[east:1] A[10.0.0.1] 30"},

		"addresses to a CNAME":     {zone: ours, want: "a.example.", plan: "A[] 30 claims[east:1] CNAME[a.example.] 30"},
		"a CNAME to addresses":     {zone: alias, want: "10.0.0.1", plan: "CNAME[] 30 claims[east:1] A[10.0.0.1] 30"},
		"addresses come first":     {want: "10.0.0.1 a.example.", plan: "claims[east:1] A[10.0.0.1] 30"},
		"the target stays":         {zone: alias, want: "0.example. a.example."},
		"unless it is ill":         {zone: alias, want: "b.example.", ill: "a.example.", plan: "claims[east:1] CNAME[b.example.] 30"},
		"the same target":          {zone: theirAlias, want: "a.example.", plan: "claims[east:1 west:1]"},
		"another target":           {zone: theirAlias, want: "b.example.", plan: "foreign"},
		"a CNAME beside theirs":    {zone: theirs, want: "a.example.", plan: "foreign"},
		"a CNAME beside an MX":     {zone: lines{"MX 1 mx.example."}, want: "a.example.", plan: "foreign"},
		"a dead owner's CNAME":     {zone: theirAlias, want: "b.example.", intent: intent{owners: westDead}, plan: "claims[east:1] CNAME[b.example.] 30"},
		"and that in doubt":        {zone: theirAlias, want: "b.example.", intent: intent{owners: westDead, keepOthers: true}, plan: "foreign"},
		"a CNAME that doubt keeps": {zone: alias, want: "10.0.0.1", intent: intent{keep: true}, plan: "held"},

		"adopting all":             {zone: ours[1:], want: "10.0.0.1 10.0.0.2", intent: intent{adopt: true}, plan: "claims[east:2] A[10.0.0.1 10.0.0.2] 30"},
		"adopting some":            {zone: lines{"A 10.0.0.1", "A 192.0.2.1"}, want: "10.0.0.1 10.0.0.2", intent: intent{adopt: true}, plan: "claims[east:1] foreign"},
		"adopting a CNAME":         {zone: alias[1:], want: "a.example.", intent: intent{adopt: true}, plan: "claims[east:1]"},
		"adopting no ill one":      {zone: ours[1:], want: "10.0.0.2", ill: "10.0.0.1", intent: intent{adopt: true}, plan: "foreign"},
		"adopting beside an alias": {zone: lines{"A 10.0.0.1", "opaque an alias"}, want: "10.0.0.1", intent: intent{adopt: true}, plan: "foreign"},

		"an alias":                            {zone: lines{"opaque an alias"}, want: "10.0.0.1", plan: "foreign"},
		"past the limit, what is there stays": {zone: ours, want: "1.0.0.2 1.0.0.3 1.0.0.4 1.0.0.5 10.0.0.1", ill: "1.0.0.1", plan: "claims[east:4] A[1.0.0.2 1.0.0.3 1.0.0.4 10.0.0.1] 30 refused"},
		"too many values":                     {want: "1.0.0.1 1.0.0.2 1.0.0.3 1.0.0.4 1.0.0.5", plan: "claims[east:4] A[1.0.0.1 1.0.0.2 1.0.0.3 1.0.0.4] 30 refused"},
		"too long a claim":                    {want: "2001:db8::1 2001:db8::2 2001:db8::3 2001:db8::4", plan: "claims[east:3] AAAA[2001:db8::1 2001:db8::2 2001:db8::3] 30 refused"},
		"a later format":                      {zone: append(lines{`claim "v=9"`}, ours...), plan: "unreadable"},
	} {
		in := row.intent
		in.name, in.owner, in.ttl = cmp.Or(in.name, "www."+planZone), "east", cmp.Or(in.ttl, 30)
		in.limits = &Limits{MaxValues: 4, MaxClaimBytes: 90}
		in.healthy, in.desired = set(row.want), set(row.want+" "+row.ill)
		planned := makePlan(zoneWith(in.name, row.zone), in)
		if got := summarize(planned); got != row.plan {
			t.Errorf("%s: got %q, want %q", what, got, row.plan)
		}
		for _, change := range planned.Changes {
			if !slices.ContainsFunc(planned.Conditions, func(set RRset) bool { return fmt.Sprint(set) == fmt.Sprint(change.Old) }) {
				t.Errorf("%s: %v is changed, but is no condition", what, change.Old)
			}
		}
	}
}
