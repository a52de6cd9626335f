package nomad

import (
	"slices"
	"testing"

	"github.com/corednsnomad/coredns-nomad/internal/lifecycle"
)

func TestZonesOfOtherBlocksNestIfTheyHaveTheSameNomad(t *testing.T) {
	const own, shop = "10.0.0.1", "10.0.0.2"
	type block struct{ key, zones, option string }
	for name, row := range map[string]struct {
		asked      block
		others     []block
		name, want string
	}{
		"the same connection":  {block{".", "service.shop.test", ""}, []block{{".", "test", ""}}, "web.service.shop.test", shop},
		"a token of its own":   {block{".", "service.shop.test", "token " + someAlloc}, []block{{".", "test", ""}}, "web.service.shop.test", shop},
		"one agent in common":  {block{".", "service.shop.test", "address http://127.0.0.1:1 http://127.0.0.1:2"}, []block{{".", "test", "address http://127.0.0.1:2"}}, "web.service.shop.test", shop},
		"both have the part":   {block{".", "service.shop.test", ""}, []block{{".", "test service.shop.test", ""}}, "web.service.shop.test", shop},
		"another region":       {block{".", "service.eu.test", "region eu"}, []block{{".", "test", ""}}, "web.service.eu.test", own},
		"another agent":        {block{".", "service.eu.test", "address http://127.0.0.1:1"}, []block{{".", "test", ""}}, "web.service.eu.test", own},
		"the nearest parent":   {block{".", "service.eu.test", ""}, []block{{".", "test", ""}, {".", "eu.test", ""}}, "web.service.eu.test", own},
		"nearer than nomad.":   {block{"service.eu.nomad", "", ""}, []block{{"eu.nomad", "", ""}}, "web.service.eu.nomad", own},
		"a lone part of nomad": {block{"service.shop.nomad", "", ""}, nil, "web.service.shop.nomad", shop},
		"unless it is listed":  {block{"service.eu.nomad", "service.eu.nomad", ""}, nil, "web.service.eu.nomad", own},
	} {
		t.Run(name, func(t *testing.T) {
			for place := range len(row.others) + 1 {
				var generation lifecycle.Generation
				var harnesses []*harness
				for _, b := range slices.Insert(slices.Clone(row.others), place, row.asked) {
					h := newHarnessIn(t, b.key, b.zones, b.option)
					if err := generation.Add(&h.Block); err != nil {
						t.Fatal(err)
					}
					harnesses = append(harnesses, h)
				}
				harnesses[place].putWebInTwoNamespaces()
				harnesses[place].expect(row.name + " A => " + row.want)
			}
		})
	}
}
