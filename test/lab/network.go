package lab

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// inNamespace runs do on a thread that is in one of the machine's namespaces.
func (m *Machine) inNamespace(name string, kind int, do func() error) error {
	theirs, err := os.Open(fmt.Sprintf("/proc/%d/ns/%s", m.pid, name))
	if err != nil {
		return err
	}
	defer theirs.Close()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ours, err := os.Open("/proc/thread-self/ns/" + name)
	if err != nil {
		return err
	}
	defer ours.Close()
	if err := unix.Setns(int(theirs.Fd()), kind); err != nil {
		return fmt.Errorf("entering %s: %w", m.Name, err)
	}
	defer func() {
		if err := unix.Setns(int(ours.Fd()), kind); err != nil {
			panic(err) // other goroutines would get this thread
		}
	}()
	return do()
}

// Do runs a function whose sockets belong to the machine. That does not hold for
// goroutines that it starts, so give it IP addresses and no names.
func (m *Machine) Do(do func() error) error { return m.inNamespace("net", unix.CLONE_NEWNET, do) }

// Task returns a job's task as a Machine, for Do and Dial alone. Its driver must give it /alloc.
func (l *Lab) Task(t rig.T, job Job) *Machine {
	t.Helper()
	mount, task := l.Alloc(t, job).ID+"/alloc /alloc ", &Machine{Name: job.ID, lab: l}
	processes, err := filepath.Glob("/proc/[0-9]*")
	rig.Must(t, err)
	for _, process := range processes {
		pid, _ := strconv.Atoi(filepath.Base(process))
		// The script's own shell lasts, unlike what it runs.
		mounts, _ := os.ReadFile(process + "/mountinfo")
		if command, _ := os.ReadFile(process + "/cmdline"); strings.Contains(string(mounts), mount) && strings.HasPrefix(string(command), "/bin/sh\x00-c") {
			task.pid = min(pid, cmp.Or(task.pid, pid))
		}
	}
	if task.pid == 0 {
		t.Fatalf("no process belongs to %s", job.ID)
	}
	return task
}

// Dial connects from the machine to IP:PORT.
func (m *Machine) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	dialer := net.Dialer{Resolver: &net.Resolver{PreferGo: true, Dial: refuseLookup}}
	err = m.Do(func() error {
		conn, err = dialer.DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

func refuseLookup(context.Context, string, string) (net.Conn, error) {
	return nil, net.InvalidAddrError("the test cannot resolve names for a machine")
}

// HTTP returns a client whose requests come from the machine.
func (m *Machine) HTTP() *http.Client {
	return &http.Client{Transport: &http.Transport{DialContext: m.Dial, DisableKeepAlives: true}, Timeout: rig.Patience}
}

// Check is rig.DNS.Check for the machine's own port 53.
func (m *Machine) Check(name string, qtype uint16, want ...string) error {
	err := m.Do(func() error { return rig.DNSAt(net.JoinHostPort(m.IP, "53")).Check(name, qtype, want...) })
	if err != nil {
		return fmt.Errorf("on %s: %w", m.Name, err)
	}
	return nil
}

// Await waits until Check passes.
func (m *Machine) Await(t rig.T, name string, qtype uint16, want ...string) {
	t.Helper()
	rig.Eventually(t, func() error { return m.Check(name, qtype, want...) })
}

// connect joins a machine to the switch, which is a bridge on the gateway.
func (l *Lab) connect(t rig.T, m *Machine) {
	t.Helper()
	// The gateway cannot see other machines' processes, so it gets the namespace as a file.
	network, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", m.pid))
	rig.Must(t, err)
	defer network.Close()
	_, err = l.Gateway.try(network, `ip link add "$1" up master switch type veth peer name eth0 netns /dev/stdin`, m.Name)
	rig.Must(t, err)
	m.Run(t, `ip address add "$1/24" dev eth0; ip link set eth0 up; ip route add default via "$2"`, m.IP, l.Gateway.IP)
}

// Unplug cuts the machine off from all others.
func (m *Machine) Unplug(t rig.T) {
	t.Helper()
	m.lab.Gateway.Run(t, `ip link set "$1" down`, m.Name)
}

// Plug undoes Unplug.
func (m *Machine) Plug(t rig.T) {
	t.Helper()
	m.lab.Gateway.Run(t, `ip link set "$1" up`, m.Name)
}

// ReadSetting returns a file below /proc/sys, as the machine's network has it.
func (m *Machine) ReadSetting(t rig.T, path string) string {
	t.Helper()
	var value []byte
	rig.Must(t, m.Do(func() (err error) {
		value, err = os.ReadFile("/proc/sys/" + path)
		return err
	}))
	return string(value)
}
