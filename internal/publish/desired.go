package publish

import (
	"iter"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Bytes of heap, beside the text.
const (
	desiredSize = 260
	serviceSize = 100
)

// desiredRecord is a record that a tag asks for.
type desiredRecord struct {
	name      string
	value     Value
	ttl       uint32
	unhealthy bool
	// doubted is set if current data does not confirm it.
	doubted bool
}

// size is at least half of what the zone takes for it, names above it included, so that what is admitted fits there too.
func (r *desiredRecord) size(origin string) int {
	return desiredSize + len(r.name) + len(r.value.Data) + strings.Count(strings.TrimSuffix(r.name, "."+origin), ".")*(nodeSize+len(r.name))/2
}

type nameValue struct {
	name  string
	value Value
}

// desiredRecords is what the cluster's tags ask for.
type desiredRecords struct {
	origin    string
	memory    *memory.Account
	byService map[registry.Key][]desiredRecord
	byName    map[string][]desiredRecord
}

func newDesiredRecords(origin string) desiredRecords {
	return desiredRecords{origin: origin, byService: map[registry.Key][]desiredRecord{}, byName: map[string][]desiredRecord{}}
}

// admit returns the records that a service is to have: those of its tags that it has already or that
// fit, and in doubt also its earlier ones. It reports whether that is all.
func (d *desiredRecords) admit(key registry.Key, service *Service, tagged iter.Seq[desiredRecord]) (admitted map[desiredRecord]struct{}, all bool) {
	// confirmed has the earlier records as its keys.
	confirmed := map[nameValue]bool{}
	for _, old := range d.byService[key] {
		confirmed[nameValue{old.name, old.value}] = false
	}
	// Room that the earlier records may free is lent meanwhile, so that an instance can move at the limit.
	room := d.memory.RoomFor(key.Namespace) + d.size(d.byService[key]) - serviceSize
	admitted, all = map[desiredRecord]struct{}{}, true
	var fresh []desiredRecord
	freshSize := 0
	for r := range tagged {
		r.doubted = service.Stale
		_, isOld := confirmed[nameValue{r.name, r.value}]
		_, isRepeated := admitted[r]
		switch {
		case isRepeated:
		case isOld:
			confirmed[nameValue{r.name, r.value}], admitted[r] = true, struct{}{}
		case freshSize <= room:
			fresh, admitted[r] = append(fresh, r), struct{}{}
			freshSize += r.size(d.origin)
		case len(confirmed) == 0:
			return d.trim(admitted, fresh, room), false
		default:
			all = false
		}
	}
	for _, old := range d.byService[key] {
		if (service.Stale || service.Incomplete) && !confirmed[nameValue{old.name, old.value}] {
			old.doubted = true
			admitted[old] = struct{}{}
		}
	}
	wanted := len(admitted)
	return d.trim(admitted, fresh, room), all && len(admitted) == wanted
}

// trim takes fresh records out, the last first, until the rest fit.
func (d *desiredRecords) trim(admitted map[desiredRecord]struct{}, fresh []desiredRecord, room int) map[desiredRecord]struct{} {
	for r := range admitted {
		room -= r.size(d.origin)
	}
	for _, r := range slices.Backward(fresh) {
		if room >= 0 {
			break
		}
		delete(admitted, r)
		room += r.size(d.origin)
	}
	return admitted
}

func (d *desiredRecords) size(list []desiredRecord) (bytes int) {
	if len(list) > 0 {
		bytes = serviceSize
	}
	for i := range list {
		bytes += list[i].size(d.origin)
	}
	return bytes
}

// set replaces a service's records, and returns those that came and those that went. It empties its argument.
func (d *desiredRecords) set(key registry.Key, records map[desiredRecord]struct{}) (added, removed []desiredRecord) {
	list := make([]desiredRecord, 0, len(records))
	for _, old := range d.byService[key] {
		if _, stays := records[old]; stays {
			list = append(list, old)
			delete(records, old)
			continue
		}
		removed = append(removed, old)
		at := slices.Index(d.byName[old.name], old)
		d.byName[old.name] = slices.Delete(d.byName[old.name], at, at+1)
		if rest := d.byName[old.name]; len(rest) == 0 {
			delete(d.byName, old.name)
		} else if cap(rest) > 2*len(rest) {
			d.byName[old.name] = slices.Clone(rest)
		}
	}
	for r := range records {
		list, added = append(list, r), append(added, r)
		d.byName[r.name] = append(d.byName[r.name], r)
	}
	d.memory.Charge(key.Namespace, d.size(list)-d.size(d.byService[key]))
	d.byService[key] = list
	if len(list) == 0 {
		delete(d.byService, key)
	}
	return added, removed
}

func (d *desiredRecords) has(name string) bool { return len(d.byName[name]) > 0 }
