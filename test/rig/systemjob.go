package rig

import "fmt"

// SubmitDNS submits the shipped job, with bin/coredns, on a port of loopback, and leaves the
// kernel's rules alone. Each variable is NAME=VALUE, and may replace those settings.
func (n *Nomad) SubmitDNS(t T, port int, variables ...string) {
	t.Helper()
	n.SubmitDNSFrom(t, RepoPath(t, "deploy/system.nomad.hcl"), port, variables...)
}

// SubmitDNSFrom is SubmitDNS for an edited copy of the job.
func (n *Nomad) SubmitDNSFrom(t T, file string, port int, variables ...string) {
	t.Helper()
	args := []string{"job", "run", "-detach"}
	for _, variable := range append([]string{"binary=" + RepoPath(t, "bin/coredns"), fmt.Sprint("port=", port), "upstreams=[]", "virtual=false", "capture=false"}, variables...) {
		args = append(args, "-var", variable)
	}
	n.CLI(t, append(args, file)...)
}
