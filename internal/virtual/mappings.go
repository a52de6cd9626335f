package virtual

import (
	"maps"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	// A runtime maps a container's ports a moment after it makes its interface, so after
	// such a change the mappings are read often, and then ever more rarely.
	firstReading = 50 * time.Millisecond
	lastReading  = 5 * time.Second
	// readingRate keeps that to one part in so many of the time.
	readingRate = 20
	// maxLocal is the most instances on this node, counted for each name, whose mapping is read.
	maxLocal = 8192
)

// mappings knows where the instances on this node really listen. A packet gets one
// destination NAT, so ours must do the work of CNI's, Docker's or Podman's as well.
type mappings struct {
	// registered has the instances of each name that has any here. count is their sum.
	registered   map[name][]target
	count        int
	inside       map[target]target
	linksChanged wait.Signal

	pause         time.Duration
	due, earliest time.Time
}

func newMappings() *mappings {
	return &mappings{registered: map[name][]target{}, inside: map[target]target{}, linksChanged: wait.NewSignal(), pause: firstReading}
}

// track forgets a name's instances, and returns the function that notes and locates each anew.
func (m *mappings) track(n name) func(registered target) target {
	m.count -= len(m.registered[n])
	delete(m.registered, n)
	return func(registered target) target {
		if m.count < maxLocal {
			m.registered[n] = append(m.registered[n], registered)
			m.count++
		}
		if inside, known := m.inside[registered]; known {
			return inside
		}
		return registered
	}
}

// hurry is for when a container may have started or stopped.
func (m *mappings) hurry() { m.pause, m.due = firstReading, m.earliest }

// unread returns the instances that the kernel has not been asked about.
func (m *mappings) unread() []target {
	return slices.DeleteFunc(m.all(), func(registered target) bool {
		_, known := m.inside[registered]
		return known
	})
}

func (m *mappings) all() []target {
	all := make(map[target]bool, m.count)
	for _, instances := range m.registered {
		for _, registered := range instances {
			all[registered] = true
		}
	}
	return slices.Collect(maps.Keys(all))
}

// read asks about all instances if that is due, and else about the new ones. It returns
// the names that must be planned again.
func (m *mappings) read(k kernel) (changed []name, err error) {
	began := time.Now()
	asked, whole := m.unread(), !began.Before(m.due)
	switch {
	case whole:
		asked = m.all()
	case len(asked) == 0:
		return nil, nil
	}
	found, err := k.locate(asked)
	if whole {
		m.earliest = began.Add(max(firstReading, readingRate*time.Since(began)))
		m.due, m.pause = later(m.earliest, time.Now().Add(m.pause)), min(2*m.pause, lastReading)
	} else if len(found) > 0 {
		m.hurry()
	}
	for n, instances := range m.registered {
		if slices.ContainsFunc(instances, func(registered target) bool {
			inside, isFound := found[registered]
			return isFound && inside != m.inside[registered]
		}) {
			changed = append(changed, n)
		}
	}
	if whole && found != nil {
		clear(m.inside)
	}
	maps.Copy(m.inside, found)
	return changed, err
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
