package virtual

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// fillSlots repeats each target in proportion to its weight, with about so many spare slots.
func fillSlots(choices []choice, spare int) []target {
	divisor, sum := 0, 0
	for _, c := range choices {
		divisor = gcd(divisor, c.weight)
		sum += c.weight
	}
	size := min(sum/divisor, len(choices)+spare)
	slots := make([]target, 0, size)
	for _, c := range choices {
		share := (c.weight*size + sum/2) / sum
		for range min(max(share, 1), 1+spare) {
			slots = append(slots, c.target)
		}
	}
	return slots
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// keepPlaces orders slots so that few differ from previous: one instance that joins
// or leaves a thousand then costs the kernel one or two elements.
func keepPlaces(slots, previous []target) []target {
	unplaced := make(map[target]int, len(slots))
	for _, slot := range slots {
		unplaced[slot]++
	}
	placed := make([]target, len(slots))
	for i, slot := range previous[:min(len(previous), len(slots))] {
		if unplaced[slot] > 0 {
			placed[i] = slot
			unplaced[slot]--
		}
	}
	next := 0
	for _, slot := range slots {
		if unplaced[slot] == 0 {
			continue
		}
		for placed[next] != (target{}) {
			next++
		}
		placed[next] = slot
		unplaced[slot]--
	}
	return placed
}

// describeSlots lists the first few endpoints, each with its share of connections.
func describeSlots(slots []target) string {
	const listed = 5
	counts := map[netip.AddrPort]int{}
	for _, slot := range slots {
		counts[slot.endpoint()]++
	}
	var parts []string
	for _, endpoint := range slices.SortedFunc(maps.Keys(counts), netip.AddrPort.Compare) {
		if len(parts) == listed {
			parts = append(parts, fmt.Sprintf("and %d more", len(counts)-listed))
			break
		}
		parts = append(parts, fmt.Sprintf("%s (%.3g%%)", endpoint, 100*float64(counts[endpoint])/float64(len(slots))))
	}
	return strings.Join(parts, ", ")
}
