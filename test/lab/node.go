package lab

import (
	"encoding/json"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// NodeOptions describes how a node differs from the usual one.
type NodeOptions struct {
	Resolver Resolver
	Firewall Firewall
	Podman   bool // beside Docker, and with Nomad's driver for it

	NoUserlandProxy bool   // in Docker
	DockerBridge    string // a name in place of docker0
	NomadBridge     string // a name in place of nomad
}

// Resolver says where a node and its containers send their look-ups.
type Resolver int

const (
	// DockerAsksNodes has UpstreamIP in resolv.conf, and the nodes in Docker's settings.
	DockerAsksNodes Resolver = iota
	// UpstreamOnly has UpstreamIP in both, like a node that nobody has set up for CoreDNS.
	UpstreamOnly
	// SystemdResolved has its stub in resolv.conf, and leaves Docker to find UpstreamIP behind that.
	SystemdResolved
)

// startServices starts what a real node would before Nomad, in the same order.
func (m *Machine) startServices(t rig.T) {
	t.Helper()
	m.Run(t, `mkdir -p /opt/cni/bin; mount --bind "$1" /opt/cni/bin`, toolDirectory(t, "cni-plugins"))
	m.StartFirewall(t, m.options.Firewall)
	if m.options.Resolver == SystemdResolved {
		m.startResolved(t)
	}
	if m.options.Podman {
		m.startPodman(t)
	}
	m.startDocker(t)
}

func (m *Machine) startResolved(t rig.T) {
	t.Helper()
	m.WriteFile(t, "/etc/systemd/resolved.conf.d/lab.conf", "[Resolve]\nDNS="+UpstreamIP+"\nDomains=lab.example\nFallbackDNS=\nLLMNR=no\nMulticastDNS=no\n")
	m.Run(t, `id systemd-resolve || useradd --system systemd-resolve
		mkdir -p /run/systemd
		systemd-id128 new >/etc/machine-id
		ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf`)
	m.Resolved = m.Start(t, "env", "SYSTEMD_LOG_TARGET=console", "/usr/lib/systemd/systemd-resolved")
	// Docker reads the first file, and would take public servers if it named none.
	m.Resolved.waitForScript(t, `grep -x "nameserver $1" /run/systemd/resolve/resolv.conf; getent hosts "$2"`, UpstreamIP, OutsideName)
}

// Without systemd, Podman must manage control groups and keep its events by itself.
const podmanSettings = `[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"

[network]
network_backend = "netavark"
`

func (m *Machine) startPodman(t rig.T) {
	t.Helper()
	m.install(t, "lab-podman")
	m.WriteFile(t, "/etc/containers/containers.conf", podmanSettings)
	// A Docker that has to turn forwarding on also drops what is forwarded to Podman's published ports.
	m.Run(t, `echo 1 >/proc/sys/net/ipv4/ip_forward; mkdir -p /run/podman /var/lib/nomad/plugins; cp "$1" /var/lib/nomad/plugins/`,
		rig.Tool(t, "nomad-driver-podman"))
	m.Start(t, "podman", "system", "service", "--time", "0").waitForScript(t, "test -S /run/podman/podman.sock")
}

func (m *Machine) startDocker(t rig.T) {
	t.Helper()
	var settings struct {
		DNS []string `json:"dns,omitempty"`
	}
	switch m.options.Resolver {
	case DockerAsksNodes:
		settings.DNS = []string{m.IP}
		for _, node := range m.lab.Nodes {
			if node != m {
				settings.DNS = append(settings.DNS, node.IP)
			}
		}
	case UpstreamOnly:
		settings.DNS = []string{UpstreamIP}
	case SystemdResolved:
	}
	content, err := json.Marshal(settings)
	rig.Must(t, err)
	m.WriteFile(t, "/etc/docker/daemon.json", string(content))

	args := []string{"dockerd", "--log-level", "error", "--exec-opt", "native.cgroupdriver=cgroupfs"}
	if m.options.NoUserlandProxy {
		args = append(args, "--userland-proxy=false")
	}
	if bridge := m.options.DockerBridge; bridge != "" {
		m.Run(t, `ip link add "$1" up type bridge; ip address add 172.18.0.1/16 dev "$1"`, bridge)
		args = append(args, "--bridge", bridge)
	}
	m.Docker = m.Start(t, args...)
}

// WaitForDocker waits until the node's dockerd answers.
func (m *Machine) WaitForDocker(t rig.T) {
	t.Helper()
	m.Docker.waitForScript(t, "test -S /run/docker.sock; docker version")
}
