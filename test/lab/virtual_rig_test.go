//go:build lab

package lab_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/lab"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// A Redis says who it is through the name of its database file.
const (
	redisServer = `redis-server --protected-mode no --save '' --dbfilename `
	askRedis    = "config get dbfilename"
	refused     = "refused"
)

// redisJob registers one Redis on a dynamic port, as "ID-NAMESPACE".
func redisJob(id, namespace string, node *lab.Machine, mode string) lab.Job {
	return lab.Job{
		ID: id, Namespace: namespace, Node: node, Script: "exec " + redisServer + id + "-" + namespace,
		Group: fmt.Sprintf("network {\nmode = %q\nport \"main\" { to = 6379 }\n}\n", mode) + serviceBlock(id, "main", ""),
	}
}

func serviceBlock(name, port, more string) string {
	return fmt.Sprintf("service {\nprovider = \"nomad\"\nname = %q\nport = %q\n%s\n}\n", name, port, more)
}

// clientJob is an idle task that finds services by their bare names.
func clientJob(namespace string, node *lab.Machine, driver, mode string) lab.Job {
	return lab.Job{
		ID: fmt.Sprintf("%s-%s-%s", driver, mode, node.Name), Namespace: namespace, Node: node, Driver: driver, Script: lab.Idle,
		Group: fmt.Sprintf(`network {
			mode = %q
			dns {
				servers  = ["${attr.unique.network.ip-address}"]
				searches = ["virtual.${NOMAD_NAMESPACE}.nomad"]
			}
		}`, mode),
	}
}

// startServer runs CoreDNS by hand, outside the job, for one namespace.
func startServer(t rig.T, l *lab.Lab, m *lab.Machine, namespace, options string) *lab.Daemon {
	t.Helper()
	writeCorefile(t, l, m, namespace, options)
	return m.Start(t, "coredns", "-conf", "/etc/Corefile")
}

func writeCorefile(t rig.T, l *lab.Lab, m *lab.Machine, namespace, options string) {
	t.Helper()
	m.WriteFile(t, "/etc/Corefile", fmt.Sprintf(`nomad {
		prometheus 127.0.0.1:9153
		nomad {
			address http://%s:4646
			token %s
			namespaces %s
			local_node 00000000-0000-4000-8000-000000000000
			explain
			%s
		}
	}`, l.Server.IP, l.Token, namespace, options))
}

// lookUp asks the machine's own DNS, from the machine.
func lookUp(m *lab.Machine, name string, qtype uint16) (reply *dns.Msg, err error) {
	err = m.Do(func() error {
		reply, err = rig.DNSAt("127.0.0.1:53").Lookup(name, qtype)
		return err
	})
	return reply, err
}

func virtualAddress(t rig.T, m *lab.Machine, service, namespace string) (address string) {
	t.Helper()
	rig.Eventually(t, func() error {
		reply, err := lookUp(m, service+".virtual."+namespace+".nomad", dns.TypeA)
		if err != nil {
			return err
		}
		address = strings.Join(rig.Outcome(reply), " ")
		_, err = netip.ParseAddr(address)
		return err
	})
	return address
}

// awaitWhy waits until the explanation of a name holds a text.
func awaitWhy(t rig.T, m *lab.Machine, name, want string) {
	t.Helper()
	awaitOutput(t, want, func() (string, error) {
		reply, err := lookUp(m, "_why."+name, dns.TypeTXT)
		if err != nil {
			return "", err
		}
		return strings.Join(rig.Outcome(reply), "\n"), nil
	})
}

func awaitOutput(t rig.T, want string, run func() (string, error)) {
	t.Helper()
	rig.Eventually(t, func() error {
		if got, err := run(); !strings.Contains(got, want) {
			return errors.Join(fmt.Errorf("got %q, want %q in it", got, want), err)
		}
		return nil
	})
}

func dialRedis(m *lab.Machine, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return m.Dial(ctx, "tcp", net.JoinHostPort(address, "6379"))
}

// identify returns the name of the Redis on a connection, or what went wrong.
func identify(conn net.Conn) string {
	_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
	if _, err := fmt.Fprint(conn, askRedis, "\r\n"); err != nil {
		return err.Error()
	}
	lines := bufio.NewScanner(conn)
	for range 5 { // An array of two strings, each after its length.
		if !lines.Scan() {
			return fmt.Sprint("no reply: ", lines.Err())
		}
	}
	return lines.Text()
}

// reach makes one connection to Redis's usual port, and says who answered.
func reach(m *lab.Machine, address string) string {
	conn, err := dialRedis(m, address)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return refused
	case err != nil:
		return err.Error()
	}
	defer conn.Close()
	return identify(conn)
}

func awaitReach(t rig.T, m *lab.Machine, address, want string) {
	t.Helper()
	rig.Eventually(t, func() error { return checkReach(m, address, want) })
}

// checkReach makes enough connections to meet each of two instances, and no other.
func checkReach(m *lab.Machine, address string, want ...string) error {
	var got []string
	for range 40 {
		who := reach(m, address)
		if !slices.Contains(want, who) {
			return fmt.Errorf("from %s, %s reaches %q, want %q", m.Name, address, who, want)
		}
		got = append(got, who)
	}
	slices.Sort(got)
	if got = slices.Compact(got); len(got) != len(want) {
		return fmt.Errorf("from %s, %s reaches only %q, want %q", m.Name, address, got, want)
	}
	return nil
}
