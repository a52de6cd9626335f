package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// oneThread is the environment of the job.
var oneThread = []string{"GOMAXPROCS=1"}

// startSystemJob has Nomad run the shipped job with all that it does for a query, and without the kernel's rules.
func (b *bench) startSystemJob(nomad *rig.Nomad, w workload, upstream string) server {
	port, agent := rig.Port(b), nomad.Clients[0]
	nomad.SubmitDNS(b, port, fmt.Sprintf("upstreams=[%q]", upstream), `options=["short_names"]`)
	job := server{Process: agent.Process, address: rig.Loopback(port)}
	agent.WaitUntil(b, func() error { return job.answers(w) })

	commands, err := filepath.Glob("/proc/[0-9]*/cmdline")
	rig.Must(b, err)
	for _, file := range commands {
		// A process may have ended meanwhile.
		if command, _ := os.ReadFile(file); strings.Contains(string(command), "\x00-nomad-job\x00"+agent.Dir+"/") {
			job.pid = int(number(filepath.Base(filepath.Dir(file))))
			return job
		}
	}
	b.Fatalf("no process has its variables in %s", agent.Dir)
	return job
}
