package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/test/lab"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const (
	webAddress    = "192.0.2.10"
	publishedZone = "published.test"
	// jobMemory is that of the shipped job, for which the limits are stated.
	jobMemory = 256
)

// trial is one run of the shipped job, with a hub on the lab's first node and a follower on the
// second. Nomad runs it, but it reads its services from a fake, which can hold a million.
type trial struct {
	*bench
	lab  *lab.Lab
	home *nomadtest.Cluster

	// What an overload may prepare: the job's variables options and forward, and lines of the outside zone.
	options, forward, zone []string
	// isSaturated is set if the loads take more than the job's one core, so that probes may get no reply.
	isSaturated bool

	allocs       [2]string
	starts       [2]int
	peaks        [2]float64
	peerAddress  string
	statusPort   int
	metrics      *rig.CoreDNS
	moves        int
	probes, lost atomic.Int64

	followersFed, followersTried atomic.Int64
}

func (b *bench) newTrial(l *lab.Lab) *trial {
	t := &trial{bench: b, lab: l, home: nomadtest.NewCluster(), starts: [2]int{1, 1}}
	for n := range t.scaled(nodeCount) {
		t.home.SetNode(registry.Node{ID: nodeID(n), Name: fmt.Sprint("node-", n), Datacenter: "dc1", Address: fmt.Sprintf("172.16.%d.%d", n>>8, n&255)})
	}
	t.home.Set("default", "web", instanceAt(webAddress, "dns.publish=www."+publishedZone))
	t.home.Set("default", "moving", instanceAt("192.0.2.100"))
	t.options = []string{"address " + t.serveFake(t.home)}
	return t
}

func instanceAt(address string, tags ...string) registry.Registration {
	return registry.Registration{Address: address, Port: 80, Tags: append(tags, "dns.health=ignore")}
}

// scaled turns a limit of the shipped job into that of this one, and beyond gives the load that passes it.
func (t *trial) scaled(limit int) int {
	return limit * memory.Limit(t.memory*mebibyte).Share(memory.Records) / memory.Limit(jobMemory*mebibyte).Share(memory.Records)
}

func (t *trial) beyond(limit int) int { return t.scaled(limit) * t.excess }

// listen opens a port on the gateway, which both nodes reach.
func (t *trial) listen() (listener net.Listener) {
	rig.Must(t, t.lab.Gateway.Do(func() (err error) {
		listener, err = net.Listen("tcp", lab.UpstreamIP+":0")
		return err
	}))
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// serveFake returns the URL of a cluster whose jobs have no checks. Its variables are the real Nomad's.
func (t *trial) serveFake(cluster *nomadtest.Cluster) string {
	server, err := url.Parse(t.lab.API.Address())
	rig.Must(t, err)
	variables := httputil.NewSingleHostReverseProxy(server)
	variables.Transport = t.lab.Gateway.HTTP().Transport
	agent := cluster.NewAgent()
	t.Cleanup(agent.Close)
	routes := http.NewServeMux()
	routes.Handle("/", agent)
	routes.Handle("/v1/var/", variables)
	routes.HandleFunc("/v1/client/allocation/{id}/checks", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write([]byte("{}"))
	})
	routes.HandleFunc("/v1/allocation/{id}", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write([]byte(`{"TaskGroup": "g", "Job": {"TaskGroups": [{"Name": "g"}]}}`))
	})
	listener, front := t.listen(), &http.Server{Handler: routes}
	go func() { _ = front.Serve(listener) }()
	t.Cleanup(func() { _ = front.Close() })
	return "http://" + listener.Addr().String()
}

func (t *trial) startJob() {
	primary := rig.StartBINDPrimary(t, publishedZone, t.zone...)
	outside := rig.RelayFrom(t, t.listen(), func() (net.Conn, error) { return net.Dial("tcp", primary.Addr) })
	for path, items := range map[string]api.VariableItems{"": {"publish_key": primary.KeyText}, "/peers": {"keys": benchSecret}} {
		_, _, err := t.lab.API.Variables().Create(&api.Variable{Path: "nomad/jobs/coredns" + path, Items: items}, nil)
		rig.Must(t, err)
	}
	// Of Nomad's drivers, raw_exec alone sets no limit under version 1 of control groups.
	t.lab.SubmitDNS(t, "driver=exec", "virtual=true", "capture=true", fmt.Sprint("memory=", t.memory),
		"options="+hclList(t.options...), "forward={"+strings.Join(t.forward, ",")+"}",
		fmt.Sprintf("publish={%q=%s}", publishedZone, hclList("owner bench", "rfc2136 "+outside.Addr, "allow default www", "allow flood *.flood")))
	t.Cleanup(func() {
		t.lab.Stop(t, lab.DNSJob(nil))
		for _, node := range t.lab.Nodes { // Or the next trial would inherit this one's virtual names.
			node.Run(t, `nft add table ip coredns-nomad; nft delete table ip coredns-nomad; rm -f /var/lib/nomad/alloc/*/alloc/data/*`)
		}
	})
	for i, node := range t.lab.Nodes {
		t.allocs[i] = t.lab.Alloc(t, lab.DNSJob(node)).ID
	}

	hub, _, err := t.lab.API.Allocations().Info(t.allocs[0], nil)
	rig.Must(t, err)
	ports := hub.AllocatedResources.Shared.Ports
	t.statusPort = ports[slices.IndexFunc(ports, func(port api.PortMapping) bool { return port.Label == "status" })].Value

	// The second node is not registered as a peer, so it follows.
	peer, metrics := t.hubService("coredns-peer"), t.hubService("coredns-metrics")
	t.peerAddress = net.JoinHostPort(peer.Address, strconv.Itoa(peer.Port))
	t.home.Set("default", peer.ServiceName, registry.Registration{Address: peer.Address, Port: peer.Port, Node: peer.NodeID, Job: peer.JobID})
	t.metrics = &rig.CoreDNS{MetricsPort: rig.Port(t)}
	listener, err := net.Listen("tcp", rig.Loopback(t.metrics.MetricsPort))
	rig.Must(t, err)
	rig.RelayFrom(t, listener, func() (net.Conn, error) {
		return t.lab.Gateway.Dial(context.Background(), "tcp", net.JoinHostPort(metrics.Address, strconv.Itoa(metrics.Port)))
	})
	t.awaitAnswer("web.service.nomad", webAddress)
	t.awaitFollowers(1)
}

func hclList(texts ...string) string {
	return "[" + strings.ReplaceAll(strings.Trim(fmt.Sprintf("%q", texts), "[]"), `" "`, `","`) + "]"
}

func (t *trial) hubService(name string) (found *api.ServiceRegistration) {
	t.await(func() error {
		all, _, err := t.lab.API.Services().Get(name, nil)
		for _, found = range all {
			if found.AllocID == t.allocs[0] {
				return nil
			}
		}
		return fmt.Errorf("the hub has not registered %s: %v", name, err) //nolint:errorlint // It may be nil.
	})
	return found
}

func (t *trial) awaitFollowers(count int) {
	t.await(func() error {
		if got := t.metrics.Metric(t, "coredns_nomad_peer_followers"); got < float64(count) {
			return fmt.Errorf("the hub has %v followers", got)
		}
		return nil
	})
}

// await gives up at once if a task has been killed.
func (t *trial) await(check func() error) {
	const logPeriod, checkPause = 20 * time.Second, 300 * time.Millisecond
	loggedAt := time.Now()
	rig.Within(t, loadPatience, func() error {
		t.expectNoKill()
		err := check()
		if err != nil && time.Since(loggedAt) > logPeriod {
			t.Logf("waiting: %v", err)
			loggedAt = time.Now()
		}
		if err != nil {
			time.Sleep(checkPause) // Or the checks themselves would be a load.
		}
		return err
	})
}

func (t *trial) expectNoKill() {
	for i, id := range t.allocs {
		alloc, _, err := t.lab.API.Allocations().Info(id, nil)
		rig.Must(t, err)
		if task := alloc.TaskStates["coredns"]; task != nil && int(task.Restarts) >= t.starts[i] {
			var events []string
			for _, event := range task.Events {
				events = append(events, event.DisplayMessage)
			}
			t.Fatalf("the task on %s has been restarted: %q", alloc.NodeName, events)
		}
	}
}

// scrape tries again if the hub is too busy to reply in time.
func (t *trial) scrape() (series map[string][]rig.Series) {
	t.await(func() (err error) {
		series, err = t.metrics.TryScrape()
		return err
	})
	return series
}

// refusingParts returns those of the hub that have refused anything.
func (t *trial) refusingParts() (parts []string) {
	for _, series := range t.scrape()["coredns_nomad_memory_refusals_total"] {
		if series.Value > 0 {
			parts = append(parts, series.Labels["part"])
		}
	}
	slices.Sort(parts)
	return parts
}

// usage is a task's, in bytes. Its peak is that of resident memory, plus that of what the kernel holds for it.
type usage struct {
	pid         string
	limit, peak float64
}

func (t *trial) usageOn(node *lab.Machine) usage {
	fields := strings.Fields(node.Run(t, `pid=$(pidof coredns); cd "/sys/fs/cgroup/memory$(sed -n 's/.*:memory://p' /proc/$pid/cgroup)"
		echo $pid; cat memory.limit_in_bytes memory.kmem.max_usage_in_bytes; grep VmHWM /proc/$pid/status`))
	return usage{pid: fields[0], limit: number(fields[1]), peak: number(fields[2]) + 1024*number(fields[4])}
}

func (t *trial) notePeaks() {
	t.expectNoKill()
	for i, node := range t.lab.Nodes {
		used := t.usageOn(node)
		if used.limit != float64(t.memory*mebibyte) {
			t.Fatalf("the kernel allows the task on %s %s bytes", node.Name, figure(used.limit))
		}
		t.peaks[i] = max(t.peaks[i], used.peak/mebibyte)
	}
}

func (t *trial) logShares() {
	var used []string
	for _, series := range t.scrape()["coredns_nomad_memory_used_bytes"] {
		used = append(used, series.Labels["part"]+" "+figure(series.Value/mebibyte))
	}
	t.Logf("the hub's parts hold, in MiB: %s", strings.Join(used, ", "))
}
