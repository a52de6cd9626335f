package catalog

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
)

// expiryRecheck is the least time between two searches for a set's first expiry.
const expiryRecheck = 100 * time.Millisecond

// hostMembers is what a set knows of the addresses that are names, each name once.
type hostMembers struct {
	aliases  []string
	expiries []*hostnames.Expiry
	// firstExpiry is in Unix nanoseconds. It holds until it has passed, since a name is
	// refreshed no sooner.
	firstExpiry atomic.Int64
}

// readHosts returns nil if no address is a name.
func readHosts(members []Member) (hosts *hostMembers, resolved []address) {
	var distinct []Member
	weights := map[string]int{}
	for _, member := range members {
		if member.Host == nil {
			continue
		}
		if weights[member.Target] == 0 {
			distinct = append(distinct, member)
		}
		weights[member.Target] += int(member.Weight)
	}
	if distinct == nil {
		return nil, nil
	}
	hosts = &hostMembers{}
	for _, member := range distinct {
		if member.Host.Internal {
			hosts.aliases = append(hosts.aliases, member.Target)
		}
		if member.Host.Expires != nil {
			hosts.expiries = append(hosts.expiries, member.Host.Expires)
		}
		for _, ip := range member.Host.Addrs {
			resolved = append(resolved, address{ip.Unmap(), weights[member.Target]})
		}
	}
	return hosts, resolved
}

// Aliases returns the addresses that are names in our own zones, each once.
func (s *Set) Aliases() []string {
	if s.hosts == nil {
		return nil
	}
	return s.hosts.aliases
}

func (h *hostMembers) untilFirstExpiry() time.Duration {
	now, first := time.Now().UnixNano(), h.firstExpiry.Load()
	if first <= now {
		first = math.MaxInt64
		for _, expiry := range h.expiries {
			first = min(first, expiry.Time().UnixNano())
		}
		first = max(first, now+int64(expiryRecheck))
		h.firstExpiry.Store(first)
	}
	return time.Duration(first - now)
}
