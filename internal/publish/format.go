package publish

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// The records under _nomad are read by other releases: see docs/internals/publishing.md.
// Each is a TXT record of "key=value" strings, of which the first is the version.
// Unknown keys are skipped, so only a change of meaning needs a new version.
const (
	formatVersion = "v=1"
	// cnameVersion is that of a claim to a CNAME. A release that skipped the key could evict the claim and leave the record.
	cnameVersion = "v=2"

	reservedLabel  = "_nomad."
	claimsLabels   = "_name." + reservedLabel
	ownersLabels   = "._owner." + reservedLabel
	targetsLabel   = "nomad-addr."
	longestBeatGap = 24 * time.Hour
)

// claimName returns where the claims to a name are kept.
func claimName(name, origin string) string {
	return strings.TrimSuffix(name, origin) + claimsLabels + origin
}

// claimedName undoes claimName.
func claimedName(name, origin string) (string, bool) {
	return strings.TrimSuffix(name, claimsLabels+origin) + origin, within(name, claimsLabels+origin)
}

// OwnersName returns the name under which a zone has its heartbeats.
func OwnersName(origin string) string { return ownersLabels[1:] + origin }

func heartbeatName(owner, origin string) string { return owner + ownersLabels + origin }

// targetName returns the name that SRV records give for an address. It has no "_",
// which BIND refuses there, and it means the same whoever publishes it.
func targetName(address netip.Addr, origin string) string {
	label := strings.NewReplacer(".", "-", ":", "-").Replace(address.StringExpanded())
	return label + "." + targetsLabel + origin
}

// claim is one owner's share of a name.
type claim struct {
	owner  string
	ttl    uint32
	values values
	// text is the record as it was read.
	text string
}

func (c *claim) encode() string {
	fields := []string{formatVersion, "owner=" + c.owner, fmt.Sprint("ttl=", c.ttl)}
	for _, value := range c.values.sorted() {
		if isCNAME(value) {
			fields[0] = cnameVersion
		}
		fields = append(fields, strings.ToLower(string(value.Type))+"="+strings.ReplaceAll(value.Data, " ", ","))
	}
	return encodeFields(fields)
}

func decodeClaim(text string) (claim, error) {
	c := claim{values: values{}, text: text}
	err := decodeFields(text, []string{formatVersion, cnameVersion}, func(key, value string) error {
		switch key {
		case "owner":
			c.owner = value
		case "ttl":
			ttl, err := strconv.ParseUint(value, 10, 31)
			c.ttl = uint32(ttl)
			return err
		case "a", "aaaa", "srv", "cname":
			c.values[Value{Type(strings.ToUpper(key)), strings.ReplaceAll(value, ",", " ")}] = struct{}{}
		}
		return nil
	})
	if err == nil && (!names.IsLabel(c.owner) || c.owner != names.Fold(c.owner)) {
		err = fmt.Errorf("%.40q is not an owner", c.owner)
	}
	return c, err
}

// heartbeat is an owner's sign of life, and the lease among its servers.
type heartbeat struct {
	count    uint64
	interval time.Duration
	// writer is the server that holds the lease, or empty if it has given it up.
	writer string
	// stale is set while the writer's data does not follow Nomad.
	stale bool
}

func (h heartbeat) encode() string {
	return encodeFields([]string{
		formatVersion, fmt.Sprint("beat=", h.count), fmt.Sprint("interval_ms=", h.interval.Milliseconds()),
		"writer=" + h.writer, fmt.Sprint("stale=", h.stale),
	})
}

func decodeHeartbeat(text string) (heartbeat, error) {
	var h heartbeat
	err := decodeFields(text, []string{formatVersion}, func(key, value string) (err error) {
		switch key {
		case "beat":
			h.count, err = strconv.ParseUint(value, 10, 64)
		case "interval_ms":
			h.interval, err = time.ParseDuration(value + "ms")
		case "writer":
			h.writer = value
		case "stale":
			h.stale, err = strconv.ParseBool(value)
		}
		return err
	})
	if err == nil && (h.interval <= 0 || h.interval > longestBeatGap) {
		err = fmt.Errorf("%v is not an interval between beats", h.interval)
	}
	return h, err
}

func encodeFields(fields []string) string {
	return `"` + strings.Join(fields, `" "`) + `"`
}

func decodeFields(text string, versions []string, read func(key, value string) error) error {
	fields := strings.Split(strings.Trim(text, `"`), `" "`)
	if !slices.Contains(versions, fields[0]) {
		return fmt.Errorf("it starts with %.20q, and this release reads only %q", fields[0], versions)
	}
	for _, field := range fields[1:] {
		key, value, _ := strings.Cut(field, "=")
		if err := read(key, value); err != nil {
			return fmt.Errorf("%.40q is not valid", field)
		}
	}
	return nil
}
