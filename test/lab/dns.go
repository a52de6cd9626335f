package lab

import (
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// DNSJob names the job of RunDNS, for Alloc and the like. The node may be nil.
func DNSJob(node *Machine) Job { return Job{ID: "coredns", Node: node} }

// RunDNS is SubmitDNS, and waits until the deployment has succeeded.
func (l *Lab) RunDNS(t rig.T, variables ...string) {
	t.Helper()
	l.SubmitDNS(t, variables...)
	l.AwaitDeployment(t, DNSJob(nil), api.DeploymentStatusSuccessful)
}

// SubmitDNS applies the shipped policy and submits the shipped job, with the
// lab's image. Each variable is NAME=VALUE.
func (l *Lab) SubmitDNS(t rig.T, variables ...string) {
	t.Helper()
	var args []string
	if slices.Contains(variables, "driver=docker") {
		l.BuildDNSImage(t)
		args = append(args, "-var", "image="+DNSImage)
	}
	for _, variable := range variables {
		args = append(args, "-var", variable)
	}
	l.Server.Run(t, `nomad acl policy apply -namespace default -job coredns coredns deploy/system.policy.hcl`)
	l.Server.Run(t, `nomad job run -detach "$@" deploy/system.nomad.hcl`, args...)
}
