package publish

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// values is a set. Its operations return a new one, so that sets can be shared.
type values map[Value]struct{}

func valuesOf(list []Value) values {
	set := make(values, len(list))
	for _, value := range list {
		set[value] = struct{}{}
	}
	return set
}

func (s values) has(value Value) bool {
	_, found := s[value]
	return found
}

func (s values) filter(keep func(Value) bool) values {
	kept := values{}
	for value := range s {
		if keep(value) {
			kept[value] = struct{}{}
		}
	}
	return kept
}

func (s values) intersect(other values) values { return s.filter(other.has) }

func (s values) minus(other values) values {
	return s.filter(func(value Value) bool { return !other.has(value) })
}

func (s values) union(other values) values {
	both := make(values, len(s)+len(other))
	maps.Copy(both, s)
	maps.Copy(both, other)
	return both
}

func (s values) sorted() []Value {
	list := slices.AppendSeq(make([]Value, 0, len(s)), maps.Keys(s))
	slices.SortFunc(list, func(a, b Value) int {
		return cmp.Or(cmp.Compare(a.Type, b.Type), cmp.Compare(a.Data, b.Data))
	})
	return list
}

// data returns the sorted data of one type.
func (s values) data(rrtype Type) []string {
	var data []string
	for value := range s {
		if value.Type == rrtype {
			data = append(data, value.Data)
		}
	}
	slices.Sort(data)
	return data
}

// target returns the name that an SRV value points to, or "" for another type.
func (v Value) target() string {
	if v.Type != SRV {
		return ""
	}
	return v.Data[strings.LastIndexByte(v.Data, ' ')+1:]
}
