package e2e

import (
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// reloading is a CoreDNS whose Corefile changes under continuous queries.
type reloading struct {
	*rig.CoreDNS
	// byPlugin leaves it to the reload plugin to notice, in place of SIGUSR1.
	byPlugin bool
	// repeats is how often each reload is done, to make a leak add up.
	repeats int
	relay   *rig.Relay
	pprof   string

	token *api.ACLToken
	ttl   int
}

func startReloading(t *testing.T, d *drill, byPlugin bool, repeats int) *reloading {
	t.Helper()
	r := &reloading{
		byPlugin: byPlugin, repeats: repeats, relay: rig.StartRelay(t, d.nomad.Servers[0].HTTPPort),
		pprof: rig.Loopback(rig.Port(t)), token: d.nomad.CreateToken(t, "everywhere"), ttl: 10,
	}
	r.CoreDNS = rig.StartCoreDNS(t, rig.CoreDNSOptions{Corefile: r.corefile(r.token, r.ttl, "")})
	r.WaitForReady(t)
	r.Probe(t, steadyName, dns.TypeA, steadyAddress)
	d.servers = append(d.servers, r.CoreDNS)
	return r
}

func (r *reloading) corefile(token *api.ACLToken, ttl int, option string) string {
	plugins := "pprof " + r.pprof
	if r.byPlugin {
		plugins += "\nreload 2s 1s"
	}
	return strings.Replace(
		rig.Corefile("address http://"+r.relay.Addr, "token "+token.SecretID, fmt.Sprint("ttl ", ttl), "health", "state {{.Dir}}/state", option),
		"errors", plugins, 1)
}

// load returns CoreDNS's complaint if it refuses the Corefile.
func (r *reloading) load(t *testing.T, corefile string) (refusal error) {
	t.Helper()
	r.ClearLog()
	r.SetCorefile(t, corefile)
	if !r.byPlugin {
		return r.Reload(t)
	}
	r.WaitUntil(t, func() error {
		if complaints := r.LogLines("reload failed"); len(complaints) > 0 {
			refusal = errors.New(complaints[0])
		} else if len(r.LogLines("Reloading complete")) == 0 {
			return errors.New("the reload has not ended")
		}
		return nil
	})
	return refusal
}

// change reloads with a token and a new TTL.
func (r *reloading) change(t *testing.T, token *api.ACLToken) {
	t.Helper()
	r.token, r.ttl = token, r.ttl+1
	rig.Must(t, r.load(t, r.corefile(r.token, r.ttl, "")))
	r.expectWhole(t)
}

// failOnPort has a reload fail after the plugin has started a watch with another token.
func (r *reloading) failOnPort(t *testing.T, token *api.ACLToken) {
	t.Helper()
	port := rig.Port(t)
	taken, err := net.Listen("tcp", rig.Loopback(port))
	rig.Must(t, err)
	defer taken.Close()
	refusal := r.load(t, r.corefile(token, 99, "")+fmt.Sprintf("example.org:%d {\nbind 127.0.0.1\n}\n", port))
	if refusal == nil || !strings.Contains(refusal.Error(), "address already in use") {
		t.Errorf("want a port conflict, got %v", refusal)
	}
	r.expectWhole(t)
}

func (r *reloading) failOnOption(t *testing.T) {
	t.Helper()
	if refusal := r.load(t, r.corefile(r.token, 99, "colour blue")); refusal == nil || !strings.Contains(refusal.Error(), "colour") {
		t.Errorf("want a complaint about the option, got %v", refusal)
	}
	r.expectWhole(t)
}

// expectWhole checks that the last good Corefile holds, and that nothing is left of any other.
func (r *reloading) expectWhole(t *testing.T) {
	t.Helper()
	for _, client := range []rig.DNS{r.DNS, r.OverTCP()} {
		rig.Must(t, rig.CompareRecords(client.Query(t, steadyName, dns.TypeA).Answer, fmt.Sprintf("%s. %d IN A %s", steadyName, r.ttl, steadyAddress)))
	}
	rig.Must(t, r.Ready())
	r.AwaitMetric(t, 2, "coredns_nomad_services")
	rig.Within(t, 30*time.Second, r.checkNothingLeaks)
}

// checkNothingLeaks goes by the rule that, at rest, no two of the plugin's goroutines
// have the same origin, and that one watch and its poller hold ten connections at most.
func (r *reloading) checkNothingLeaks() error {
	const maxConnections = 10
	dump, err := rig.Get("http://" + r.pprof + "/debug/pprof/goroutine?debug=2")
	if err != nil {
		return err
	}
	origins := map[string]bool{}
	for stack := range strings.SplitSeq(dump, "\n\n") {
		origin := originOf(stack)
		if origin != "" && origins[origin] {
			return fmt.Errorf("two goroutines run %s:\n%s", origin, dump)
		}
		origins[origin] = true
	}
	if !strings.Contains(dump, "watch.(*Watcher).Run") {
		return fmt.Errorf("no goroutine watches Nomad:\n%s", dump)
	}
	if open := max(r.relay.Open(), strings.Count(dump, "(*persistConn).readLoop(")); open > maxConnections {
		return fmt.Errorf("%d connections to Nomad are open", open)
	}
	return nil
}

var pluginFrame = regexp.MustCompile(`(?m)^github\.com/corednsnomad/coredns-nomad\S*\(`)

// originOf returns the plugin's outermost frames in a goroutine's stack, down to the first
// that is no closure: one closure starts loops of several kinds.
func originOf(stack string) (origin string) {
	for _, frame := range slices.Backward(pluginFrame.FindAllString(stack, -1)) {
		origin += frame
		if !strings.Contains(frame, ".func") {
			break
		}
	}
	return origin
}

// The subtests run in order, on two servers that are reloaded in different ways.
func TestReload(t *testing.T) {
	t.Parallel()
	d := startDrill(t, rig.NomadOptions{Servers: 1, ACL: true})
	d.nomad.SetPolicy(t, "everywhere", rig.ReadJobsEverywhere)
	bySignal, byPlugin := startReloading(t, d, false, 8), startReloading(t, d, true, 1)
	step := func(name string, reload func(*testing.T, *reloading)) {
		for way, r := range map[string]*reloading{"SIGUSR1": bySignal, "reload plugin": byPlugin} {
			t.Run(name+" by "+way, func(t *testing.T) {
				for range r.repeats {
					reload(t, r)
				}
			})
		}
	}
	spare := d.nomad.CreateToken(t, "everywhere")

	step("a new TTL leaves the watch running", func(t *testing.T, r *reloading) {
		r.change(t, r.token)
		r.AwaitMetric(t, 1, "coredns_nomad_sync_duration_seconds_count", "kind=initial")
		expectQuietLog(t, r.CoreDNS)
	})
	step("a new token", func(t *testing.T, r *reloading) {
		old := r.token
		r.change(t, d.nomad.CreateToken(t, "everywhere"))
		d.nomad.RevokeToken(t, old)
		expectQuietLog(t, r.CoreDNS)
	})
	step("a wrong option", func(t *testing.T, r *reloading) { r.failOnOption(t) })
	step("a port conflict", func(t *testing.T, r *reloading) { r.failOnPort(t, spare) })
	d.expectRecovery(t)

	d.nomad.Servers[0].Kill(t)
	step("all of these while Nomad is down", func(t *testing.T, r *reloading) {
		age, old := awaitMetricAbove(t, r.CoreDNS, 1, dataAge), r.token
		r.failOnOption(t)
		r.failOnPort(t, spare)
		r.change(t, spare)
		r.change(t, old)
		awaitRemark(t, r.DNS, "shrinking.service.nomad", dns.ExtendedErrorCodeStaleAnswer, isUnreachable, d.shrinking...)
		if got := r.Metric(t, dataAge); got < age {
			t.Errorf("the data's age went back from %v s to %v s", age, got)
		}
	})
	d.nomad.Servers[0].Start(t)
	d.expectRecovery(t)

	t.Run("without the plugin nothing of it is left", func(t *testing.T) {
		relay := rig.StartRelay(t, d.nomad.Servers[0].HTTPPort)
		server := rig.Serve(t, d.nomad, "address http://"+relay.Addr, "token "+spare.SecretID)
		server.SetCorefile(t, ".:{{.Port}} {\nbind 127.0.0.1\nwhoami\n}")
		rig.Must(t, server.Reload(t))
		// An idle connection would close by itself after a minute.
		rig.Within(t, 30*time.Second, func() error {
			if open := relay.Open(); open > 0 {
				return fmt.Errorf("%d connections to Nomad are open", open)
			}
			return nil
		})
	})
}
