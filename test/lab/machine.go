package lab

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// Machine is a host with its own network, processes, control groups, /etc, /opt,
// /run, /usr and /var. It shares /tmp and the repository with the test.
type Machine struct {
	Name, IP string
	NodeID   string  // of a node
	Nomad    *Daemon // the agent, on the server and the nodes
	Docker   *Daemon // on a node
	Resolved *Daemon // on a node with SystemdResolved

	lab     *Lab
	options NodeOptions
	pid     int // of its first process, as the test sees it
}

func (l *Lab) boot(t rig.T, name, ip string) *Machine {
	t.Helper()
	packages := toolDirectory(t, "lab-packages")
	dir, err := os.MkdirTemp("/tmp", "lab-"+name+"-")
	rig.Must(t, err)

	var stderr strings.Builder
	cmd := exec.Command("/bin/sh", rig.RepoPath(t, "test/lab/boot.sh"), name, dir, packages)
	cmd.Dir, cmd.Stderr = "/", &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of Ctrl-C
	power, err := cmd.StdinPipe()
	rig.Must(t, err)
	stdout, err := cmd.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, cmd.Start())
	t.Cleanup(func() {
		_ = power.Close()
		if err := cmd.Wait(); err != nil {
			t.Errorf("machine %s: %v\n%s", name, err, &stderr)
		}
	})

	m := &Machine{Name: name, IP: ip, lab: l}
	if _, err := fmt.Fscanln(bufio.NewReader(stdout), &m.pid); err != nil {
		t.Fatalf("machine %s did not boot: %v", name, err)
	}
	m.WriteFile(t, "/etc/hosts", fmt.Sprintf("127.0.0.1 localhost\n%s %s\n", ip, name))
	m.WriteFile(t, "/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n")
	m.WriteFile(t, "/etc/resolv.conf", "nameserver "+UpstreamIP+"\n")
	m.Run(t, `ip link set lo up; ln -sf "$1" /usr/local/bin/nomad; install "$2" /usr/local/bin/coredns`,
		rig.Tool(t, "nomad"), rig.RepoPath(t, "bin/coredns"))
	return m
}

// toolDirectory is rig.Tool for those that are a tree of files.
func toolDirectory(t rig.T, name string) string {
	t.Helper()
	out, err := exec.Command(rig.Tool(t, name)).Output()
	rig.Must(t, err)
	return strings.TrimSpace(string(out))
}

// install adds Debian packages to the machine, without running their scripts.
func (m *Machine) install(t rig.T, tool string) {
	t.Helper()
	m.Run(t, `tar -c -C "$1/.." etc usr | tar -x -C / --skip-old-files`, toolDirectory(t, tool))
}

// Path is where the test finds a file of the machine.
func (m *Machine) Path(path string) string { return fmt.Sprintf("/proc/%d/root%s", m.pid, path) }

// WriteFile writes a file of the machine, and makes its directory.
func (m *Machine) WriteFile(t rig.T, path, content string) {
	t.Helper()
	rig.Must(t, os.MkdirAll(m.Path(filepath.Dir(path)), 0o755))
	rig.Must(t, os.WriteFile(m.Path(path), []byte(content), 0o644))
}

// enter is the command line that runs a program on the machine, for a process
// that is already in its PID namespace.
func (m *Machine) enter(env []string, args ...string) []string {
	const joinCgroups = `for procs in /sys/fs/cgroup/*/cgroup.procs; do echo 0 >$procs; done; exec "$@"`
	return slices.Concat(
		[]string{"nsenter", "--cgroup", "--ipc", "--mount", "--net", "--uts", "--target", strconv.Itoa(m.pid)},
		[]string{"sh", "-ec", joinCgroups, "sh", "env", "-i", "PATH=/usr/sbin:/usr/bin:/bin:/usr/local/bin", "HOME=/run"},
		env, args)
}

// Try runs a shell script at the top of the repository, where nomad has the
// management token, and returns what it printed. The arguments are $1 and on.
func (m *Machine) Try(script string, args ...string) (string, error) {
	return m.try(nil, script, args...)
}

func (m *Machine) try(stdin io.Reader, script string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*rig.Patience)
	defer cancel()
	env := []string{"NOMAD_ADDR=" + serverURL, "NOMAD_TOKEN=" + m.lab.Token, "NOMAD_CLI_SHOW_HINTS=0"}
	line := m.enter(env, slices.Concat([]string{"env", "-C", m.lab.repo, "sh", "-ec", script, "sh"}, args)...)
	var out strings.Builder
	cmd := exec.CommandContext(ctx, line[0], line[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, &out, &out
	cmd.WaitDelay = rig.Patience
	err := m.inNamespace("pid", unix.CLONE_NEWPID, cmd.Start)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		err = fmt.Errorf("on %s: %s %q: %w\n%s", m.Name, script, args, err, &out)
	}
	return out.String(), err
}

// Run is Try that fails t for an error.
func (m *Machine) Run(t rig.T, script string, args ...string) string {
	t.Helper()
	out, err := m.Try(script, args...)
	rig.Must(t, err)
	return out
}

// runOnNodes is Run on all nodes at once.
func (l *Lab) runOnNodes(t rig.T, script string, args ...string) {
	t.Helper()
	errs := make([]error, len(l.Nodes))
	var running sync.WaitGroup
	for i, node := range l.Nodes {
		running.Go(func() { _, errs[i] = node.Try(script, args...) })
	}
	running.Wait()
	rig.Must(t, errors.Join(errs...))
}

// Daemon is a program that runs on a machine.
type Daemon struct {
	*rig.Process
	machine *Machine
}

// Start runs a program that stays in the foreground, until t ends.
func (m *Machine) Start(t rig.T, args ...string) *Daemon {
	t.Helper()
	d := &Daemon{Process: rig.NewProcess(t, m.enter(nil, args...)...), machine: m}
	d.Start(t)
	return d
}

// waitForScript waits until a script succeeds on the daemon's machine.
func (d *Daemon) waitForScript(t rig.T, script string, args ...string) {
	t.Helper()
	d.WaitUntil(t, func() error {
		_, err := d.machine.Try(script, args...)
		return err
	})
}

// Start runs the program again, after Stop or Kill.
func (d *Daemon) Start(t rig.T) {
	t.Helper()
	rig.Must(t, d.machine.inNamespace("pid", unix.CLONE_NEWPID, func() error {
		d.Process.Start(t)
		return nil
	}))
}
