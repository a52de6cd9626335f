package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// site is a cluster for the jobs in deploy/: a server, and a client in each of two
// datacenters, with ACLs and mutual TLS. The clients share this machine, so each
// is given a loopback address of its own to listen on.
type site struct {
	nomad    *rig.Nomad
	nodes    []siteNode
	port     int
	upstream string
}

type siteNode struct {
	*rig.Agent
	rig.DNS
	ip string
}

func startSite(t *testing.T) *site {
	t.Helper()
	s := &site{port: rig.Port(t), nomad: rig.StartNomad(t, rig.NomadOptions{
		Servers: 1, Clients: 1, ACL: true, CA: rig.NewCA(t), ServerHCL: patientServers,
	})}
	s.nomad.AddClient(t, "dc2")
	for i, agent := range s.nomad.Clients {
		ip := fmt.Sprint("127.0.0.", i+2)
		agent.CLI(t, "node", "meta", "apply", "dns_ip="+ip, "dns_poller=true")
		s.nodes = append(s.nodes, siteNode{agent, rig.DNSAt(net.JoinHostPort(ip, strconv.Itoa(s.port))), ip})
	}
	s.showTaskLogsOnFailure(t)
	s.upstream = rig.StartCoreDNS(t, rig.CoreDNSOptions{Corefile: `.:{{.Port}} {
		bind 127.0.0.1
		hosts /dev/null {
			` + upstreamAnswer + ` example.test
		}
	}`}).Addr
	return s
}

// deploy runs a job of deploy/ as its opening comment says to.
func (s *site) deploy(t *testing.T, job string, variables ...string) {
	t.Helper()
	s.nomad.CLI(t, "acl", "policy", "apply", "-namespace", "default", "-job", job, job, rig.RepoPath(t, "deploy/coredns.policy.hcl"))
	args := []string{"job", "run", "-detach", "-var", "binary=" + rig.RepoPath(t, "bin/coredns"), "-var", `allow=["127.0.0.1/32"]`}
	for _, variable := range variables {
		args = append(args, "-var", variable)
	}
	s.nomad.CLI(t, append(args, rig.RepoPath(t, "deploy/"+job+".nomad.hcl"))...)
}

func (s *site) deployNodes(t *testing.T, variables ...string) {
	t.Helper()
	s.deploy(t, "coredns", append(variables,
		`bind=["$${meta.dns_ip}"]`, fmt.Sprint("port=", s.port), fmt.Sprintf("upstreams=[%q]", s.upstream))...)
}

// alloc waits for the job's running allocation on a node.
func (s *site) alloc(t *testing.T, job string, node siteNode) *api.Allocation {
	t.Helper()
	var running *api.Allocation
	rig.Eventually(t, func() error {
		allocs, _, err := s.nomad.API().Nodes().Allocations(node.NodeID, nil)
		for _, running = range allocs {
			if running.JobID == job && running.ClientStatus == api.AllocClientStatusRunning && !running.ServerTerminalStatus() {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("%s does not run on %s", job, node.Name))
	})
	return running
}

// awaitUpdated waits for a node that runs the latest version of the job coredns.
func (s *site) awaitUpdated(t *testing.T) siteNode {
	t.Helper()
	job, _, err := s.nomad.API().Jobs().Info("coredns", nil)
	rig.Must(t, err)
	var updated siteNode
	rig.Eventually(t, func() error {
		for _, updated = range s.nodes {
			if *s.alloc(t, "coredns", updated).Job.Version == *job.Version {
				return nil
			}
		}
		return fmt.Errorf("no node runs version %d", *job.Version)
	})
	return updated
}

// awaitCheck waits until the check of the job coredns on a node has a status, and a text in its output.
func (s *site) awaitCheck(t *testing.T, node siteNode, status, output string) {
	t.Helper()
	rig.Eventually(t, func() error {
		checks, err := node.API().Allocations().Checks(s.alloc(t, "coredns", node).ID, nil)
		for _, check := range checks {
			if check.Status == status && strings.Contains(check.Output, output) {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("want the status %s with %q on %s, got %v", status, output, node.Name, checks))
	})
}

func (n siteNode) taskLog(alloc string) string {
	return filepath.Join(n.Dir, "d/alloc", alloc, "alloc/logs/coredns.stdout.0")
}

func (s *site) showTaskLogsOnFailure(t *testing.T) {
	t.Cleanup(func() {
		for _, node := range s.nodes {
			if paths, _ := filepath.Glob(node.taskLog("*")); t.Failed() {
				for _, path := range paths {
					log, _ := os.ReadFile(path)
					t.Logf("%s:\n%s", path, log)
				}
				t.Logf("task events on %s:\n%s", node.Name, strings.Join(node.LogLines("Task event", "task=coredns"), "\n"))
			}
		}
	})
}

func (n siteNode) awaitTTL(t *testing.T, name string, want uint32) {
	t.Helper()
	rig.Eventually(t, func() error {
		if reply, err := n.Lookup(name, dns.TypeA); err != nil || len(reply.Answer) == 0 || reply.Answer[0].Header().Ttl != want {
			return errors.Join(err, fmt.Errorf("want the TTL %d:\n%v", want, reply))
		}
		return nil
	})
}

func expectStrangerRefused(t *testing.T, server, name string) {
	t.Helper()
	stranger := dns.Client{Dialer: &net.Dialer{LocalAddr: &net.UDPAddr{IP: net.IPv4(127, 0, 0, 99)}, Timeout: rig.Patience}}
	reply, _, err := stranger.Exchange(new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.TypeA), server)
	if err != nil || reply.Rcode != dns.RcodeRefused {
		t.Errorf("want %s to refuse %s to an address outside allow, got %v, %v", server, name, reply, err)
	}
}

// runHalfHealthy runs the service "api": 127.0.0.1 passes its check, and
// 127.0.0.50, where nothing listens, fails it.
func (s *site) runHalfHealthy(t *testing.T) {
	t.Helper()
	backend := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(backend.Close)
	job := func(id, address string, port int) rig.Job {
		return rig.Job{ID: id, Services: []rig.Service{{Name: "api", Address: address, Port: port, Checks: rig.HTTPCheck("/")}}}
	}
	s.nomad.Run(t, job("well", "127.0.0.1", backend.Listener.Addr().(*net.TCPAddr).Port), job("ill", "127.0.0.50", rig.Port(t)))
}
