package nomad

// Ready implements ready.Readiness: there is data, however old. Were it "connected",
// a Nomad outage would take away every replica just when stale answers matter.
func (h *handler) Ready() bool { return h.ready() }
