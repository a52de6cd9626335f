package metrics

import "github.com/corednsnomad/coredns-nomad/internal/capture"

var captureGauge = newGauge(highest, "capture_state", "1 for the state that capture is in on this node.", "state")

func (r readings) addCapture(name string, current capture.State) {
	for _, state := range []capture.State{capture.Active, capture.Blocked, capture.Off} {
		r.add(captureGauge, name, string(state), 0)
	}
	r.add(captureGauge, name, string(current), 1)
}
