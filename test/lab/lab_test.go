//go:build lab

package lab_test

import (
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
		l := lab.Start(t, lab.Options{})
		node := l.Nodes[0]
		const bridge = `network { mode = "bridge" }`
		jobs := []lab.Job{
			{ID: "raw", Driver: "raw_exec", Node: node, Script: lab.Idle},
			{ID: "exec", Driver: "exec", Node: node, Script: lab.Idle, Group: bridge},
			{ID: "bridge", Node: node, Script: lab.Idle, Group: bridge},
			{ID: "docker", Node: node, Script: lab.Idle},
		}
		l.Nodes[1].Start(t, "redis-server", "--protected-mode", "no", "--save", "")
		l.Run(t, jobs...)
		for _, job := range jobs {
			if out, err := l.Exec(t, job, "redis-cli -h "+l.Nodes[1].IP+" ping"); !strings.Contains(out, "PONG") {
				t.Errorf("%s does not reach the other node: %q, %v", job.ID, out, err)
			}
		}
		if routes := l.Gateway.Run(t, "ip -4 route"); strings.Count(routes, "\n") != 1 {
			t.Errorf("the gateway has more routes than the one to the switch:\n%s", routes)
		}
		machineDir = strings.TrimSpace(node.Run(t, `grep -o 'lab-node1-[0-9]*' /proc/mounts | head -n 1`))
		if len(leftovers(t, machineDir)) < 3 {
			t.Errorf("the search does not find a machine that runs")
		}
	})
	if left := leftovers(t, machineDir); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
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
