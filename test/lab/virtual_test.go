//go:build lab

package lab_test

import (
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/lab"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// virtualLab runs the shipped job, a db in each of two namespaces, and clients of every kind.
type virtualLab struct {
	*lab.Lab
	// db is behind CNI's port mapping on the first node, and shopDB behind Docker's on the second.
	db, shopDB lab.Job
	clients    []lab.Job
}

// The parts share one lab, and the later ones break it.
func TestVirtualAddresses(t *testing.T) {
	t.Parallel()
	l := &virtualLab{Lab: lab.Start(t, lab.Options{})}
	l.RunDNS(t, "virtual=true")
	l.db, l.shopDB = redisJob("db", "default", l.Nodes[0], "bridge"), redisJob("db", "shop", l.Nodes[1], "host")
	l.shopDB.Config = `ports = ["main"]`
	for _, node := range l.Nodes {
		node.WriteFile(t, "/etc/resolv.conf", "nameserver "+node.IP+"\nsearch virtual.default.nomad\n")
		l.clients = append(l.clients, clientJob("default", node, "docker", "bridge"),
			clientJob("default", node, "docker", "host"), clientJob("default", node, "exec", "host"))
	}
	l.Run(t, append(l.clients, l.db, l.shopDB)...)

	t.Run("every kind of client", l.testEveryClient)
	t.Run("an instance on the loopback", l.testLoopback)
	t.Run("a segment out of window", l.testStraySegment)
	t.Run("the whole ruleset", l.testListing)
	t.Run("an upgrade", l.testUpgrade)
	var deployments sync.WaitGroup
	deployments.Go(func() { t.Run("the manual's recipes", l.testRecipes) })
	t.Run("rolling update and failing instance", l.testRollingUpdate)
	deployments.Wait()
	t.Run("no instance, and a move", l.testMove)
	t.Run("collisions", l.testCollisions)
	t.Run("rules that cannot be written", l.testUnwritableRules)
	t.Run("the option goes", l.testRemoval)
	t.Run("restarts and an outage", l.testRestarts)
	t.Run("flush ruleset", l.testFlush)
}

// fromEveryClient waits until a script prints a text in each client, and on each node.
func (l *virtualLab) fromEveryClient(t *testing.T, script, want string) {
	t.Helper()
	for _, client := range l.clients {
		awaitOutput(t, want, func() (string, error) { return l.Exec(t, client, script) })
	}
	for _, node := range l.Nodes {
		awaitOutput(t, want, func() (string, error) { return node.Try(script) })
	}
}

func (l *virtualLab) testEveryClient(t *testing.T) {
	onHost := lab.Job{
		ID: "cache", Node: l.Nodes[0], Driver: "exec", Script: "exec " + redisServer + "cache-default --port $NOMAD_PORT_main",
		Group: "network {\nport \"main\" {}\n}\n" + serviceBlock("cache", "main", ""),
	}
	overUDP := lab.Job{
		ID: "names", Node: l.Nodes[0], Driver: "exec",
		Script: `printf '.:5353 {\nhosts /dev/null {\n192.0.2.7 probe.test\n}\n}\n' >local/Corefile; exec /usr/local/bin/coredns -conf local/Corefile`,
		Group:  "network {\nmode = \"bridge\"\nport \"main\" { to = 5353 }\n}\n" + serviceBlock("names", "main", `tags = ["dns.port=53"]`),
	}
	shopClients := []lab.Job{clientJob("shop", l.Nodes[0], "docker", "bridge"), clientJob("shop", l.Nodes[1], "exec", "bridge")}
	l.Run(t, append(shopClients, onHost, overUDP)...)

	// BusyBox's nslookup asks over UDP alone.
	l.fromEveryClient(t, "for host in db db.virtual.shop.nomad cache; do redis-cli -h $host "+askRedis+" | tail -n 1; done; "+
		"busybox nslookup -type=a probe.test. names | grep -o 192.0.2.7", "db-default\ndb-shop\ncache-default\n192.0.2.7")
	for _, client := range shopClients {
		awaitOutput(t, "db-shop", func() (string, error) { return l.Exec(t, client, "redis-cli -h db "+askRedis) })
	}

	address := virtualAddress(t, l.Nodes[0], "db", "default")
	awaitOutput(t, "db-default", func() (string, error) { return l.Exec(t, l.db, "timeout 5 redis-cli -h "+address+" "+askRedis) })
	reverse, _ := dns.ReverseAddr(address)
	l.Nodes[1].Await(t, reverse, dns.TypePTR, "db.virtual.default.nomad.")
	awaitWhy(t, l.Nodes[0], "db.virtual.default.nomad", "any port leads to 172.26.")
	awaitWhy(t, l.Nodes[1], "db.virtual.default.nomad", "any port leads to "+l.Nodes[0].IP)

	// What the manual says of the client's address.
	for client, source := range map[int]string{0: "172.26.64.1", 3: l.Nodes[1].IP} {
		awaitOutput(t, " addr="+source+":", func() (string, error) { return l.Exec(t, l.clients[client], "redis-cli -h db client info") })
	}
}

// An instance on a node's loopback is for that node alone, as it is without virtual addresses.
func (l *virtualLab) testLoopback(t *testing.T) {
	node, inBridge := l.Nodes[0], l.clients[0]
	private := lab.Job{
		ID: "private", Node: node, Driver: "raw_exec", Script: "exec " + redisServer + "private-default --bind 127.0.0.1 --port 7000",
		Group: serviceBlock("private", "7000", `address = "127.0.0.1"`),
	}
	l.Run(t, private)
	address := virtualAddress(t, node, "private", "default")
	awaitReach(t, node, address, "private-default")
	awaitOutput(t, refused, func() (string, error) {
		return l.Exec(t, inBridge, "timeout 3 redis-cli -h "+address+" ping 2>&1 || true")
	})
	l.Stop(t, private)
}

// webJob is two Redis, which pass their check for as long as /local/ok exists. Nomad
// must leave an old one in place until a poll, of which there is one every 5 s, has admitted the new one.
func webJob(version string) lab.Job {
	const check = "check {\ntype = \"http\"\nport = \"check\"\npath = \"/ok\"\ninterval = \"1s\"\ntimeout = \"5s\"\n}"
	return lab.Job{
		ID: "web",
		Script: "trap exit TERM; sleep 1; " + redisServer + version + "-$NOMAD_ALLOC_INDEX & " +
			"until redis-cli ping; do sleep 0.1; done; touch /local/ok; httpd -p 8000 -h /local; wait",
		Group: `count = 2
			shutdown_delay = "4s"
			update { min_healthy_time = "8s" }
			constraint { distinct_hosts = true }
			network {
				mode = "bridge"
				port "main" { to = 6379 }
				port "check" { to = 8000 }
			}
			` + serviceBlock("web", "main", check),
	}
}

func (l *virtualLab) testRollingUpdate(t *testing.T) {
	l.Run(t, webJob("v1"))
	address := virtualAddress(t, l.Nodes[0], "web", "default")
	awaitInstances := func(want ...string) {
		t.Helper()
		for _, node := range l.Nodes {
			rig.Eventually(t, func() error { return checkReach(node, address, want...) })
		}
	}
	awaitInstances("v1-0", "v1-1")

	inTask := clientJob("default", l.Nodes[0], "docker", "bridge")
	inTask.ID, inTask.Script = "load", "trap exit TERM; while :; do redis-cli -h web "+askRedis+" 2>&1 | tail -n 1; sleep 0.05; done"
	l.Run(t, inTask)
	stopLoad := l.startLoad(t, address)
	l.Run(t, webJob("v2"))
	awaitInstances("v2-0", "v2-1")
	stopLoad()
	loadAlloc := l.Alloc(t, inTask).ID
	awaitOutput(t, "v2-", func() (string, error) { return l.Log(loadAlloc), nil })
	for line := range strings.Lines(l.Log(loadAlloc)) {
		if !strings.HasPrefix(line, "v") {
			t.Errorf("a connection from a task failed: %s", line)
		}
	}
	l.Stop(t, inTask)

	failing := webJob("v2")
	failing.Node = l.Nodes[0]
	index, err := l.Exec(t, failing, "rm /local/ok; echo $NOMAD_ALLOC_INDEX")
	rig.Must(t, err)
	awaitInstances(map[string]string{"0\n": "v2-1", "1\n": "v2-0"}[index])
}

// startLoad connects from each node without pause, and fails t for any connection that fails.
func (l *virtualLab) startLoad(t *testing.T, address string) (stop func()) {
	var done atomic.Bool
	var load sync.WaitGroup
	for _, node := range l.Nodes {
		load.Go(func() {
			made := 0
			for ; !done.Load(); made++ {
				if got := reach(node, address); !strings.HasPrefix(got, "v") {
					t.Errorf("connection %d from %s: %s", made, node.Name, got)
				}
				time.Sleep(5 * time.Millisecond)
			}
			t.Logf("%d connections from %s", made, node.Name)
		})
	}
	stop = func() {
		done.Store(true)
		load.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func (l *virtualLab) testMove(t *testing.T) {
	address := virtualAddress(t, l.Nodes[0], "db", "shop")
	expectSame := func() {
		t.Helper()
		for _, node := range l.Nodes {
			if got := virtualAddress(t, node, "db", "shop"); got != address {
				t.Errorf("%s has the address %s, want %s", node.Name, got, address)
			}
			awaitReach(t, node, address, "db-shop")
		}
	}
	expectSame()
	l.Stop(t, l.shopDB)
	for _, node := range l.Nodes {
		awaitWhy(t, node, "db.virtual.shop.nomad", "the last instance has gone")
		node.Await(t, "db.virtual.shop.nomad", dns.TypeA, address)
	}
	// A packet that went to the gateway would time out instead.
	l.fromEveryClient(t, "for host in "+address+" 244.0.0.1; do timeout 5 redis-cli -h $host ping 2>&1 | grep -o refused; done", "refused\nrefused")

	l.Run(t, redisJob("db", "shop", l.Nodes[0], "bridge"))
	expectSame()
}

func (l *virtualLab) testRestarts(t *testing.T) {
	address := virtualAddress(t, l.Nodes[0], "db", "default")
	open, theirs := map[*lab.Machine]net.Conn{}, map[*lab.Machine]string{}
	for _, node := range l.Nodes {
		conn, err := dialRedis(node, address)
		rig.Must(t, err)
		defer conn.Close()
		open[node], theirs[node] = conn, otherTables(t, node)
	}
	expectService := func(when string) {
		t.Helper()
		for node, conn := range open {
			if got := identify(conn); got != "db-default" {
				t.Errorf("%s, the open connection from %s: %s", when, node.Name, got)
			}
			if err := checkReach(node, address, "db-default"); err != nil {
				t.Errorf("%s: %v", when, err)
			}
		}
	}
	killDNS := func(when string) {
		t.Helper()
		node := l.Nodes[0]
		revision := tableRevision(t, node)
		node.Run(t, `kill -9 $(ss -Hltp 'sport = :53' | grep -o 'pid=[0-9]*' | cut -d = -f 2 | sort -u)`)
		expectService(when + ", with no DNS")
		awaitTakeover(t, node, revision)
		expectService(when + ", with DNS back")
	}

	l.SubmitDNS(t, "virtual=true", `options=["ttl 4"]`)
	expectService("during an update")
	l.AwaitDeployment(t, lab.DNSJob(nil), api.DeploymentStatusSuccessful)
	expectService("after an update")
	killDNS("after kill -9")

	l.Server.Nomad.Kill(t)
	awaitWhy(t, l.Nodes[0], "db.virtual.default.nomad", "result=NOERROR (")
	expectService("with the server down")
	killDNS("after kill -9 with the server down")
	awaitOutput(t, "db-default", func() (string, error) { return l.Nodes[0].Try("redis-cli -h db " + askRedis) })
	for node, before := range theirs {
		if after := otherTables(t, node); after != before || !strings.Contains(before, "DOCKER") || !strings.Contains(before, "CNI-") {
			t.Errorf("on %s, the other tables were\n%s\nand are\n%s", node.Name, before, after)
		}
	}
}

func tableRevision(t *testing.T, m *lab.Machine) string {
	t.Helper()
	return m.Run(t, "nft list set ip coredns-nomad revision")
}

// otherTables lists all of the machine's rules but ours, without counters.
func otherTables(t *testing.T, m *lab.Machine) string {
	t.Helper()
	return m.Run(t, `nft --stateless list ruleset 2>/dev/null | sed '/^table ip coredns-nomad /,/^}/d'`)
}

func (l *virtualLab) testFlush(t *testing.T) {
	node := l.Nodes[1]
	address := virtualAddress(t, node, "db", "default")
	// An operator's saved rules hold our table too, and must load.
	node.Run(t, "nft list table ip coredns-nomad >/run/saved; nft flush ruleset")
	rig.Within(t, 10*time.Second, func() error {
		_, err := node.Try("nft list table ip coredns-nomad")
		return err
	})
	rig.Must(t, checkReach(node, address, "db-default"))
	node.Run(t, "{ echo flush ruleset; cat /run/saved; } | nft -f -")
	rig.Must(t, checkReach(node, address, "db-default"))
}
