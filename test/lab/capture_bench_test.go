//go:build lab

package lab_test

import (
	"encoding/binary"
	"fmt"
	"net"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/lab"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// Run it with -benchtime=1x.
func BenchmarkCapture(b *testing.B) {
	l := lab.Start(b, lab.Options{LookupClients: true, Nodes: [2]lab.NodeOptions{{Resolver: lab.UpstreamOnly}, {Resolver: lab.UpstreamOnly}}})
	node := l.Nodes[0]
	l.RunDNS(b)
	client := lab.Job{ID: "client", Namespace: "shop", Node: node, Script: lab.Idle, Group: onBridge}
	l.Run(b, redisJob("db", "shop", l.Nodes[1], "bridge"), redisJob("db", "billing", l.Nodes[1], "bridge"), client)
	task := l.Task(b, client)
	rig.Eventually(b, asks(task, resolver, "db", virtualAddress(b, node, "db", "shop")))

	b.Run("cost", func(b *testing.B) {
		var ratios []float64
		for range 9 {
			ratios = append(ratios, cpuPerQuery(b, node, task, "db")/cpuPerQuery(b, node, task, "db.virtual.shop.nomad"))
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(median(ratios), "short/full")
		b.ReportMetric(addedTime(b, node, task), "captured/direct")
	})
	b.Run("flows", func(b *testing.B) { trackedFlows(b, node, task) })
	b.Run("updates", func(b *testing.B) { lookUpsDuringUpdates(b, l, node) })
	b.Run("churn", func(b *testing.B) { churn(b, l, node) })
}

var completedQueries = regexp.MustCompile(`NOERROR (\d+) \(100.00%\)`)

// cpuPerQuery gives the server's nanoseconds, at a rate that leaves it half idle.
func cpuPerQuery(b *testing.B, node, task *lab.Machine, name string) float64 {
	cpu := func() float64 {
		return number(b, node.Run(b, findDNS+`cat /proc/$pid/task/*/schedstat | awk '{ sum += $1 } END { printf "%.0f", sum }'`))
	}
	var out strings.Builder
	load := exec.Command(rig.Tool(b, "dnsperf"), "-s", lab.UpstreamIP, "-l", "2", "-Q", "20000")
	load.Stdin, load.Stdout = strings.NewReader(strings.Repeat(name+" A\n", 40000)), &out
	before := cpu()
	rig.Must(b, task.Do(load.Run))
	answered := completedQueries.FindStringSubmatch(out.String())
	if answered == nil {
		b.Fatal(out.String())
	}
	return (cpu() - before) / number(b, answered[1])
}

func number(b *testing.B, text string) float64 {
	n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	rig.Must(b, err)
	return n
}

// addedTime compares look-ups of a cached name that are captured with those sent to the node, in turns.
func addedTime(b *testing.B, node, task *lab.Machine) float64 {
	var times [2][]float64
	rig.Must(b, task.Do(func() error {
		for i := range 20000 {
			began, server := time.Now(), []rig.DNS{resolver, rig.DNSAt(net.JoinHostPort(node.IP, "53"))}[i%2]
			if err := server.Check(lab.OutsideName, dns.TypeA, lab.OutsideIP); err != nil {
				return err
			}
			times[i%2] = append(times[i%2], time.Since(began).Seconds())
		}
		return nil
	}))
	return median(times[0]) / median(times[1])
}

// trackedFlows sends every query from another address or port, so that each is a flow of its own.
func trackedFlows(b *testing.B, node, task *lab.Machine) {
	const rate, seconds, addresses, tick = 20000, 40, 16, 5 * time.Millisecond
	var sockets []*net.IPConn
	var answered atomic.Int64
	for i := range addresses {
		source := net.IPv4(172, 26, 70, byte(1+i))
		rig.Must(b, task.Do(func() error {
			if err := exec.Command(rig.Tool(b, "ip"), "address", "add", source.String()+"/20", "dev", "eth0").Run(); err != nil {
				return err
			}
			socket, err := net.DialIP("ip4:udp", &net.IPAddr{IP: source}, &net.IPAddr{IP: net.ParseIP(lab.UpstreamIP)})
			sockets = append(sockets, socket)
			return err
		}))
		defer sockets[i].Close()
		go func(socket *net.IPConn) {
			for reply := make([]byte, 512); ; answered.Add(1) {
				if _, err := socket.Read(reply); err != nil {
					return
				}
			}
		}(sockets[i])
	}
	query, err := new(dns.Msg).SetQuestion("db.virtual.shop.nomad.", dns.TypeA).Pack()
	rig.Must(b, err)
	packet := append([]byte{0, 0, 0, 53, 0, byte(8 + len(query)), 0, 0}, query...)

	most, sent, began := 0.0, 0, time.Now()
	for ticker, second := time.NewTicker(tick), 0; second < seconds; <-ticker.C {
		for ; sent < int(time.Since(began).Seconds()*rate); sent++ {
			binary.BigEndian.PutUint16(packet, uint16(1024+sent/addresses))
			_, err := sockets[sent%addresses].Write(packet)
			rig.Must(b, err)
		}
		if sent/rate > second {
			second++
			most = max(most, number(b, node.ReadSetting(b, "net/netfilter/nf_conntrack_count")))
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(most, "most-flows")
	b.ReportMetric(number(b, node.ReadSetting(b, "net/netfilter/nf_conntrack_max")), "flow-limit")
	b.ReportMetric(100*float64(answered.Load())/float64(sent), "%-answered")
}

// lookUpsDuringUpdates has each resolver library ask for a short name all the time, with its default timeouts.
func lookUpsDuringUpdates(b *testing.B, l *lab.Lab, node *lab.Machine) {
	client := lab.Job{ID: "updates", Namespace: "shop", Node: node, Script: `for client in ` + strings.Join(lab.LookupClients, " ") +
		`; do while sleep 0.05; do $client A db 2>&1; done & done; ` + lab.Idle}
	l.Run(b, client)
	for update := range 5 {
		l.RunDNS(b, fmt.Sprintf(`options=["ttl %d"]`, 6+update))
	}
	log := l.Log(l.Alloc(b, client).ID)
	l.Stop(b, client)
	all := strings.Count(log, "\n")
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(all), "look-ups")
	b.ReportMetric(float64(all-strings.Count(log, virtualAddress(b, node, "db", "shop")+"\n")), "failed")
}

// Each allocation's first and only look-up leads to a database, which it tells who it is.
const churnJob = `job "churn" {
	type      = "batch"
	namespace = %q
	parameterized {}
	constraint {
		attribute = "${node.unique.name}"
		value     = "node1"
	}
	group "churn" {
		restart { attempts = 0 }
		reschedule { attempts = 0 }
		task "churn" {
			driver = "docker"
			config {
				image   = "` + lab.ToolsImage + `"
				command = "/bin/sh"
				args    = ["-c", "redis-cli -h db rpush starts $(cut -d ' ' -f 1 /proc/uptime),$(hostname -i),$NOMAD_NAMESPACE"]
			}
			logs { disabled = true }
		}
	}
}`

// churn uses Docker's own network, which gives out the address that was last set free.
func churn(b *testing.B, l *lab.Lab, node *lab.Machine) {
	const starts, atOnce = 510, 3
	namespaces := []string{"shop", "billing"}
	for _, namespace := range namespaces {
		l.Server.Run(b, `echo "$1" | nomad job run -`, fmt.Sprintf(churnJob, namespace))
	}
	awaitEnded := func(count int) {
		rig.Eventually(b, func() error {
			ended, _, err := l.API.Allocations().List(&api.QueryOptions{Namespace: "*", Filter: `ClientStatus == "complete" or ClientStatus == "failed"`, Params: map[string]string{"task_states": "false"}})
			if len(ended) < count {
				return fmt.Errorf("%d of %d have ended (%w)", len(ended), count, err)
			}
			return nil
		})
	}
	for i := range starts {
		awaitEnded(i + 1 - atOnce)
		_, _, err := l.API.Jobs().Dispatch("churn", nil, nil, "", &api.WriteOptions{Namespace: namespaces[i%2]})
		rig.Must(b, err)
	}
	awaitEnded(starts)

	var reports [][]string
	wrong := 0
	for _, namespace := range namespaces {
		for report := range strings.FieldsSeq(node.Run(b, `redis-cli -h "$1" lrange starts 0 -1`, virtualAddress(b, node, "db", namespace))) {
			if reports = append(reports, strings.Split(report, ",")); !strings.HasSuffix(report, ","+namespace) {
				wrong++
			}
		}
	}
	slices.SortFunc(reports, func(x, y []string) int { return int(100 * (number(b, x[0]) - number(b, y[0]))) })
	inherited, holder := 0, map[string]string{}
	for _, report := range reports {
		if former := holder[report[1]]; former != "" && former != report[2] {
			inherited++
		}
		holder[report[1]] = report[2]
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(len(reports)), "starts")
	b.ReportMetric(float64(inherited), "inherited-addresses")
	if wrong > 0 || len(reports) != starts {
		b.Errorf("of %d starts, %d reached a database, and %d the wrong one", starts, len(reports), wrong)
	}
}
