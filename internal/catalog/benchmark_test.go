package catalog

import (
	"fmt"
	"slices"
	"testing"
)

func BenchmarkOneChangedInstance(b *testing.B) {
	for _, size := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			store, _ := newTestStore()
			web := largeService("web", size)
			for i := range web.Registrations {
				r := &web.Registrations[i]
				r.ID, r.Node, r.Job, r.Tags = "_nomad-task-"+r.Alloc, fmt.Sprint("node-", i), "job", []string{"http", "blue"}
			}
			store.put(web)
			for port := 1; b.Loop(); port++ {
				web.Registrations = slices.Clone(web.Registrations)
				web.Registrations[size/2].Port = port
				store.put(web)
			}
		})
	}
}
