package lab

import (
	"cmp"
	"strings"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// Firewall is a node's host firewall. It starts with Debian's settings, which let in
// no connection to the node but SSH in firewalld, and there also those from its own tasks.
type Firewall int

// The host firewalls that a node can have.
const (
	NoFirewall Firewall = iota
	UFW
	Firewalld
)

// The copying is what the package's installation script does.
const enableUFW = `
for file in ufw.conf before.rules before6.rules user.rules user6.rules after.rules after6.rules; do
	install -m 640 /usr/share/ufw/$file /etc/ufw/
done
ufw --force enable`

// Only root uses this bus, so it needs no user of its own and no policy.
const systemBus = `<busconfig>
  <type>system</type>
  <listen>unix:path=/run/dbus/system_bus_socket</listen>
  <policy user="root">
    <allow own="*"/>
    <allow send_destination="*"/>
    <allow receive_sender="*"/>
  </policy>
</busconfig>`

// StartFirewall gives a firewall to a node that has none.
func (m *Machine) StartFirewall(t rig.T, firewall Firewall) {
	t.Helper()
	m.options.Firewall = firewall
	switch firewall {
	case NoFirewall:
	case UFW:
		m.install(t, "lab-ufw")
		m.Run(t, enableUFW)
	case Firewalld:
		m.install(t, "lab-firewalld")
		m.WriteFile(t, "/run/dbus/bus.conf", systemBus)
		m.Start(t, "dbus-daemon", "--nofork", "--config-file", "/run/dbus/bus.conf").waitForScript(t, "test -S /run/dbus/system_bus_socket")
		m.Start(t, "firewalld", "--nofork", "--nopid", "--log-target", "console").waitForScript(t, "firewall-cmd --state")
		// Docker and Podman see to this for their own bridges. Nomad's tasks would reach nothing.
		m.Run(t, `for when in "" --permanent; do firewall-cmd $when --zone trusted --add-interface "$1"; done`,
			cmp.Or(m.options.NomadBridge, "nomad"))
	}
}

// OpenPorts opens ports in the node's firewall, each given as "53/udp" or "20000-32000/tcp".
func (m *Machine) OpenPorts(t rig.T, ports ...string) {
	t.Helper()
	for _, port := range ports {
		switch m.options.Firewall {
		case NoFirewall:
			t.Fatalf("%s has no firewall", m.Name)
		case UFW:
			m.Run(t, `ufw allow "$1"`, strings.Replace(port, "-", ":", 1))
		case Firewalld:
			m.Run(t, `for when in "" --permanent; do firewall-cmd $when --add-port "$1"; done`, port)
		}
	}
}
