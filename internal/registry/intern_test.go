package registry

import (
	"fmt"
	"strings"
	"testing"
	"unsafe"
)

func TestCompactSharesMemoryAndChangesNothing(t *testing.T) {
	fresh := func(i int) Registration {
		return Registration{ID: fmt.Sprint("task-a", i), Alloc: fmt.Sprint("a", i), Node: strings.Clone("node"), Tags: []string{"x", "y"}}
	}
	interner, first, second := NewInterner(), fresh(1), fresh(2)
	tags := first.Tags
	firstSize, secondSize := interner.Compact(&first), interner.Compact(&second)
	tags[0] = "reused by the caller"
	if !first.Equal(fresh(1)) || !second.Equal(fresh(2)) {
		t.Errorf("got %+v and %+v", first, second)
	}
	if &first.Tags[0] != &second.Tags[0] || secondSize >= firstSize || secondSize < int(unsafe.Sizeof(second)) {
		t.Errorf("the tags are not shared, or the sizes %d and %d are wrong", firstSize, secondSize)
	}
}
