package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// startSystemJob has Nomad run the shipped job as it is, but for its program and its port.
func (b *bench) startSystemJob(nomad *rig.Nomad, w workload) server {
	port, agent := rig.Port(b), nomad.Clients[0]
	nomad.SubmitDNS(b, port, fmt.Sprintf("upstreams=[%q]", rig.Loopback(rig.Port(b))))
	job := server{Process: agent.Process, address: rig.Loopback(port)}
	agent.WaitUntil(b, func() error {
		reply, err := rig.DNSAt(job.address).Lookup(w.name(w.services[0]), dns.TypeA)
		if err == nil && len(reply.Answer) == 0 {
			return errors.New("the job has no data yet")
		}
		return err
	})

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
