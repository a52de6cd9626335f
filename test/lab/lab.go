// Package lab builds a small production cluster on this machine: a Nomad server
// and two nodes with ACLs, CNI bridges, raw_exec, exec and Docker, each in
// namespaces of its own. No route leads out of it, and several can run at once.
// It needs root and version 1 of control groups. Its tests have the build tag lab.
//
//	l := lab.Start(t, lab.Options{})
//	l.RunDNS(t, "driver=exec")
//	l.Run(t, lab.Job{ID: "app", Node: l.Nodes[0], Script: lab.Idle})
//	l.Nodes[1].Await(t, "coredns.service.nomad", dns.TypeA, l.Nodes[0].IP, l.Nodes[1].IP)
package lab

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// The resolver on the gateway knows one name.
const (
	UpstreamIP  = "10.0.0.2"
	OutsideName = "www.example.com"
	OutsideIP   = "192.0.2.80"
)

const (
	serverIP  = "10.0.0.10"
	serverURL = "http://" + serverIP + ":4646"
)

const upstreamCorefile = OutsideName + ` {
	bind ` + UpstreamIP + `
	hosts /dev/null {
		` + OutsideIP + ` ` + OutsideName + `
	}
}
. {
	bind ` + UpstreamIP + `
	template ANY ANY {
		rcode NXDOMAIN
		authority ". 3600 IN SOA ns. admin. 1 3600 3600 3600 3600"
	}
}`

//go:embed agent.hcl.tmpl
var agentTemplate string

// Options describes a lab. The zero value is the usual one.
type Options struct {
	// NodeHCL is more configuration for each node's agent, in whole blocks.
	NodeHCL [2]string
	Nodes   [2]NodeOptions
	// LookupClients gives the nodes and their tasks the programs of that name.
	LookupClients bool
}

// Lab is a running cluster. All of it goes when the T that started it ends.
type Lab struct {
	Gateway  *Machine // holds the switch and Upstream, and runs no Nomad
	Server   *Machine
	Nodes    []*Machine // node1 and node2
	Upstream *Daemon
	Token    string      // the management token
	API      *api.Client // the server's, with Token

	repo     string
	dnsImage sync.Once
}

// Start builds a lab and waits until it can run jobs with every driver.
func Start(t rig.T, options Options) *Lab {
	t.Helper()
	rig.Must(t, checkHost())
	l := &Lab{repo: rig.RepoPath(t, ".")}
	l.Gateway = l.boot(t, "gateway", UpstreamIP)
	l.Gateway.Run(t, `ip link add switch up type bridge; ip address add "$1/24" dev switch`, UpstreamIP)
	l.Gateway.WriteFile(t, "/etc/Corefile", upstreamCorefile)
	l.Upstream = l.Gateway.Start(t, "coredns", "-conf", "/etc/Corefile")

	l.Server = l.boot(t, "server", serverIP)
	l.connect(t, l.Server)
	l.Server.startNomad(t, "")
	for i, nodeOptions := range options.Nodes {
		node := l.boot(t, fmt.Sprint("node", i+1), fmt.Sprint("10.0.0.1", i+1))
		node.options = nodeOptions
		l.connect(t, node)
		l.Nodes = append(l.Nodes, node)
	}
	for _, node := range l.Nodes {
		node.startServices(t)
	}
	l.buildToolsImage(t, options.LookupClients)
	l.bootstrap(t)
	for i, node := range l.Nodes {
		node.startNomad(t, options.NodeHCL[i])
	}
	for _, node := range l.Nodes {
		node.Nomad.WaitUntil(t, node.checkReady)
	}
	t.Cleanup(func() { l.showTaskLogsOnFailure(t) })
	return l
}

func checkHost() error {
	if os.Geteuid() != 0 {
		return errors.New("the lab needs root, to make namespaces and run dockerd")
	}
	if _, err := os.Stat("/sys/fs/cgroup/memory/tasks"); err != nil {
		return fmt.Errorf("the lab needs version 1 of control groups: %w", err)
	}
	return nil
}

func (m *Machine) startNomad(t rig.T, extra string) {
	t.Helper()
	m.WriteFile(t, "/etc/nomad.d/agent.hcl", rig.Render(t, agentTemplate, struct {
		Name, IP, ServerIP string
		NodeOptions
	}{m.Name, m.IP, serverIP, m.options}))
	if extra != "" {
		m.WriteFile(t, "/etc/nomad.d/extra.hcl", extra)
	}
	m.Nomad = m.Start(t, "nomad", "agent", "-config", "/etc/nomad.d")
}

func (l *Lab) bootstrap(t rig.T) {
	t.Helper()
	var err error
	l.API, err = api.NewClient(&api.Config{Address: serverURL, HttpClient: l.Gateway.HTTP()})
	rig.Must(t, err)
	l.Server.Nomad.WaitUntil(t, func() error {
		token, _, err := l.API.ACLTokens().Bootstrap(nil)
		if err == nil {
			l.Token = token.SecretID
		}
		return err
	})
	l.API.SetSecretID(l.Token)
	// A client that meets a server with no keyring waits 20 s before it tries again.
	l.Server.Nomad.WaitUntil(t, func() error {
		keys, _, err := l.API.Keyring().List(nil)
		if len(keys) == 0 {
			return errors.Join(errors.New("the keyring is empty"), err)
		}
		return nil
	})
}

func (m *Machine) checkReady() error {
	nodes, _, err := m.lab.API.Nodes().List(nil)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(nodes, func(node *api.NodeListStub) bool { return node.Name == m.Name })
	if i < 0 || nodes[i].Status != api.NodeStatusReady {
		return fmt.Errorf("%s is not ready", m.Name)
	}
	drivers := []string{"raw_exec", "exec", "docker"}
	if m.options.Podman {
		drivers = append(drivers, "podman")
	}
	for _, name := range drivers {
		if driver := nodes[i].Drivers[name]; driver == nil || !driver.Healthy {
			return fmt.Errorf("%s has no %s driver: %+v", m.Name, name, driver)
		}
	}
	m.NodeID = nodes[i].ID
	return nil
}
