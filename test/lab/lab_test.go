//go:build lab

package lab_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/corednsnomad/coredns-nomad/test/lab"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

func TestLabRunsEveryDriverAndLeavesNothing(t *testing.T) {
	t.Parallel()
	var machineDir string
	t.Run("running", func(t *testing.T) {
		l := lab.Start(t, lab.Options{LookupClients: true, Nodes: [2]lab.NodeOptions{
			{Resolver: lab.UpstreamOnly, Firewall: lab.Firewalld, Podman: true},
			{Resolver: lab.SystemdResolved, Firewall: lab.UFW, NoUserlandProxy: true, DockerBridge: "dock", NomadBridge: "tasks"},
		}})
		testFirewalls(t, l)
		testTasks(t, l)
		if routes := l.Gateway.Run(t, "ip -4 route"); strings.Count(routes, "\n") != 1 {
			t.Errorf("the gateway has more routes than the one to the switch:\n%s", routes)
		}
		machineDir = strings.TrimSpace(l.Nodes[0].Run(t, `grep -o 'lab-node1-[0-9]*' /proc/mounts | head -n 1`))
		if len(leftovers(t, machineDir)) < 3 {
			t.Errorf("the search does not find a machine that runs")
		}
	})
	if left := leftovers(t, machineDir); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
}

// testFirewalls leaves a Redis open on each node.
func testFirewalls(t *testing.T, l *lab.Lab) {
	for _, node := range l.Nodes {
		node.Start(t, "redis-server", "--protected-mode", "no", "--save", "")
		awaitOutput(t, "PONG", func() (string, error) { return node.Try("redis-cli ping") })
		if out, err := l.Gateway.Try(`timeout 1 redis-cli -h "$1" ping`, node.IP); err == nil {
			t.Errorf("the firewall of %s leaves a port open: %s", node.Name, out)
		}
		node.OpenPorts(t, "6379-6380/tcp")
		l.Gateway.Run(t, `redis-cli -h "$1" ping`, node.IP)
	}
}

func testTasks(t *testing.T, l *lab.Lab) {
	first, second := l.Nodes[0], l.Nodes[1]
	const (
		bridge    = `network { mode = "bridge" }`
		published = "network {\nport \"main\" {}\n}"
	)
	jobs := []lab.Job{
		{ID: "exec", Driver: "exec", Node: first, Script: lab.Idle, Group: bridge},
		{ID: "podman", Driver: "podman", Node: first, Script: lab.Idle},
		{ID: "podman-bridge", Driver: "podman", Node: first, Script: lab.Idle, Group: bridge},
		{ID: "raw", Driver: "raw_exec", Node: second, Script: lab.Idle},
		{ID: "docker", Node: second, Script: lab.Idle, Group: published, Config: `ports = ["main"]`},
		{ID: "docker-bridge", Node: second, Script: lab.Idle, Group: bridge},
	}
	l.Run(t, jobs...)
	want := "PONG\n" + strings.Repeat(lab.OutsideIP+"\n", len(lab.LookupClients))
	for _, job := range jobs {
		other := first
		if job.Node == first {
			other = second
		}
		script := fmt.Sprintf("redis-cli -h %s ping; for client in %s; do $client A %s; done",
			other.IP, strings.Join(lab.LookupClients, " "), lab.OutsideName)
		if out, err := l.Exec(t, job, script); out != want {
			t.Errorf("%s printed %q, want %q: %v", job.ID, out, want, err)
		}
	}

	second.Run(t, `grep -x "nameserver 127.0.0.53" /etc/resolv.conf
		for bridge in dock tasks; do ip link show master $bridge | grep veth; done
		if grep -x docker-proxy /proc/[0-9]*/comm; then false; fi`)
}

// leftovers finds a machine's directory and control groups. The kernel lets
// those go only after the machine's last process, and its mounts go with that.
func leftovers(t *testing.T, machineDir string) []string {
	t.Helper()
	found, err := filepath.Glob("/tmp/" + machineDir)
	rig.Must(t, err)
	rig.Must(t, fs.WalkDir(os.DirFS("/sys/fs/cgroup"), ".", func(path string, entry fs.DirEntry, _ error) error {
		if entry.Name() == machineDir {
			found = append(found, path)
		}
		return nil
	}))
	return found
}
