package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// server is a running DNS server.
type server struct {
	*rig.Process
	address string
	// pid is the process that answers, if that is not Process itself.
	pid int
	// omitsGlue is set if SRV replies leave the addresses of their targets out.
	omitsGlue bool
}

// PID returns the process that answers the queries.
func (s server) PID() int { return cmp.Or(s.pid, s.Process.PID()) }

// answers fails until the server has a workload's first name.
func (s server) answers(w workload) error {
	reply, err := rig.DNSAt(s.address).Lookup(w.name(w.services[0]), dns.TypeA)
	if err == nil && len(reply.Answer) == 0 {
		return fmt.Errorf("no answer yet: %v", reply)
	}
	return err
}

// lastDescendant follows a chain of processes that each have one child.
func (b *bench) lastDescendant(pid int) int {
	children, err := os.ReadFile(fmt.Sprintf("/proc/%[1]d/task/%[1]d/children", pid))
	rig.Must(b, err)
	if fields := strings.Fields(string(children)); len(fields) > 0 {
		return b.lastDescendant(int(number(fields[0])))
	}
	return pid
}

// coreDNS says how to run a CoreDNS. The block holds no more than is given, so no
// other plugin's cost dilutes a ratio.
type coreDNS struct {
	// binary is empty for bin/coredns.
	binary string
	block  []string
	env    []string
}

func nomadStanza(url string, options ...string) string {
	return "nomad {\naddress " + url + "\n" + strings.Join(options, "\n") + "\n}"
}

// start returns once the server has its data.
func (c coreDNS) start(b *bench) server {
	started := rig.StartCoreDNS(b, rig.CoreDNSOptions{
		Binary: c.binary, Env: c.env,
		Corefile: "nomad:{{.Port}} {\nbind 127.0.0.1\n" + strings.Join(c.block, "\n") + "\n}\n",
	})
	started.WaitUntil(b, func() error {
		reply, err := started.Lookup("nomad", dns.TypeSOA)
		if err == nil && rig.ExtendedError(reply) != nil {
			return fmt.Errorf("not ready: %v", rig.ExtendedError(reply))
		}
		return err
	})
	return server{Process: started.Process, address: started.Addr}
}

// buildCeiling links bin/coredns again with the fixed plugin added, and sets it up to
// repeat what a server says for one name.
func (b *bench) buildCeiling(model server, name string) coreDNS {
	dir := rig.Dir(b)
	link := rig.WriteFile(b, dir, "link.go", "package main\nimport _ \"github.com/corednsnomad/coredns-nomad/test/bench/fixed\"\n")
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {rig.RepoPath(b, "cmd/coredns/fixed.go"): link}})
	rig.Must(b, err)
	binary := filepath.Join(dir, "ceiling")
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", binary,
		"-overlay", rig.WriteFile(b, dir, "overlay.json", string(overlay)), rig.RepoPath(b, "cmd/coredns"))
	if output, err := build.CombinedOutput(); err != nil {
		b.Fatalf("%v: %v\n%s", build, err, output)
	}

	conn, err := dns.Dial("udp", model.address)
	rig.Must(b, err)
	defer func() { _ = conn.Close() }()
	directive := []string{"fixed"}
	for _, qtype := range queryTypes {
		_, packed, err := exchange(conn, name, qtype)
		rig.Must(b, err)
		directive = append(directive, rig.WriteFile(b, dir, dns.Type(qtype).String(), string(packed)))
	}
	return coreDNS{binary: binary, block: []string{strings.Join(directive, " ")}}
}

// ceilingWorkload has the names of a workload, all with the first one's instances.
func ceilingWorkload(w workload) workload {
	same := workload{pattern: w.pattern}
	for _, s := range w.services {
		same.services = append(same.services, service{s.name, w.services[0].instances})
	}
	return same
}

// cpuTime returns the user and system time of a process. /proc counts in steps of 10 ms, which is too coarse.
func (b *bench) cpuTime(pid int) time.Duration {
	// This is the clock ID that clock_getcpuclockid(3) gives on Linux.
	const schedulerClock = 2
	var spent unix.Timespec
	rig.Must(b, unix.ClockGettime(int32(^pid<<3|schedulerClock), &spent))
	return time.Duration(spent.Nano())
}

var peakMemoryLine = regexp.MustCompile(`VmHWM:\s+(\d+) kB`)

// peakMemory returns the most that a process has had resident, in MiB.
func (b *bench) peakMemory(pid int) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	rig.Must(b, err)
	match := peakMemoryLine.FindSubmatch(status)
	if match == nil {
		b.Fatalf("process %d has no VmHWM", pid)
	}
	return number(string(match[1])) / 1024
}
