package stage

import (
	"strings"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// publish gives a publish block a primary for its zone.
func (m *mover) publish(s *statement) {
	primary := rig.StartBINDPrimary(m.t, strings.TrimSuffix(s.args()[0].text, "."))
	for _, line := range s.block {
		switch line.name() {
		case "rfc2136":
			setAll(line.args(), primary.Addr)
		case "key":
			setAll(line.args(), primary.KeyFile)
		}
	}
}
