//go:build lab

package lab_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/corednsnomad/coredns-nomad/test/lab"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// Every instance calls every other, and itself, on nodes that are not set up in the usual way.
func TestVirtualAddressesWithOtherRuntimesAndFirewalls(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, lab.Options{Nodes: [2]lab.NodeOptions{
		{Firewall: lab.Firewalld, Podman: true},
		{Firewall: lab.UFW, NoUserlandProxy: true, DockerBridge: "containers", NomadBridge: "tasks"},
	}})
	var instances []lab.Job
	add := func(node *lab.Machine, driver, mode string) {
		job := redisJob(fmt.Sprint(node.Name, "-", driver, "-", mode), "default", node, mode)
		if job.Driver = driver; mode == "host" {
			job.Config = `ports = ["main"]`
		}
		instances = append(instances, job)
	}
	for _, node := range l.Nodes {
		node.OpenPorts(t, "4646/tcp", "53/udp", "20000-32000/tcp")
		add(node, "docker", "host")
		add(node, "exec", "bridge")
	}
	add(l.Nodes[0], "podman", "host")
	l.SubmitDNS(t, "virtual=true")
	l.Run(t, instances...)

	var addresses, want []string
	for _, instance := range instances {
		address := virtualAddress(t, instance.Node, instance.ID, "default")
		addresses, want = append(addresses, address), append(want, instance.ID+"-default")
		for _, node := range l.Nodes {
			awaitReach(t, node, address, instance.ID+"-default")
		}
	}
	script := "for host in " + strings.Join(addresses, " ") + "; do echo $(timeout 3 redis-cli -h $host " + askRedis + " | tail -n 1); done"
	for _, instance := range instances {
		t.Run("from "+instance.ID, func(t *testing.T) {
			awaitOutput(t, strings.Join(want, "\n"), func() (string, error) { return l.Exec(t, instance, script) })
		})
	}

	// firewalld lets in whatever has been translated.
	t.Run("not from a neighbour", func(t *testing.T) {
		l.Server.Run(t, `ip route add 244.0.0.0/6 via "$1"`, l.Nodes[0].IP)
		for _, address := range addresses {
			rig.Must(t, checkReach(l.Server, address, refused))
		}
	})
}
