package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const (
	steadyName    = "steady.service.nomad"
	steadyAddress = "10.9.9.9"
	isUnreachable = "Nomad is unreachable"
	dataAge       = "coredns_nomad_data_age_seconds"
)

func awaitFileWith(t *testing.T, path, text string) (content string) {
	t.Helper()
	rig.Eventually(t, func() error {
		read, err := os.ReadFile(path)
		if content = string(read); err == nil && !strings.Contains(content, text) {
			return fmt.Errorf("no %q in %s:\n%s", text, path, content)
		}
		return err
	})
	return content
}

// The subtests follow one outage of the only server, in order.
func TestOutage(t *testing.T) {
	t.Parallel()
	const keepState = "state {{.Dir}}/state"
	d := startDrill(t, rig.NomadOptions{Servers: 1})
	patient, strict := d.serve(t, d.nomad.Servers[0]), rig.Serve(t, d.nomad, "max_stale 1s")
	saving := rig.Serve(t, d.nomad, keepState)
	d.servers = append(d.servers, strict, saving)
	statePath := filepath.Join(saving.Dir, "state")
	saved := awaitFileWith(t, statePath, steadyAddress)
	probeEither(t, strict.DNS, steadyName, steadyAddress, rig.ServFail)

	t.Run("max_stale does not count quiet time", func(t *testing.T) {
		strict.Probe(t, steadyName, dns.TypeA, steadyAddress).WaitForMore(t, 75)
		awaitClusterState(t, strict, "home", "current")
		strict.AwaitMetric(t, 0, dataAge)
	})

	t.Run("the state file is private and follows changes", func(t *testing.T) {
		d.nomad.Run(t, rig.Job{ID: "late", Services: []rig.Service{{Name: "late", Address: "10.8.8.8", Port: 80}}})
		saved = awaitFileWith(t, statePath, "10.8.8.8")
		info, err := os.Stat(statePath)
		rig.Must(t, err)
		if info.Mode() != 0o600 {
			t.Errorf("the mode is %v", info.Mode())
		}
	})

	saving.Kill(t)
	patient.ClearLog()
	d.nomad.Servers[0].Kill(t)

	t.Run("answers are the last known, and marked stale", func(t *testing.T) {
		awaitRemark(t, patient.DNS, steadyName, dns.ExtendedErrorCodeStaleAnswer, isUnreachable, steadyAddress)
		awaitRemark(t, patient.DNS, "nope.service.nomad", dns.ExtendedErrorCodeStaleNXDOMAINAnswer, isUnreachable, rig.NXDomain)
		patient.WithSize(0).Expect(t, steadyName, dns.TypeSRV, "1 1 80 10-9-9-9-80.addr.nomad.")
		patient.Expect(t, "10-9-9-9-80.addr.nomad", dns.TypeA, steadyAddress)
		awaitClusterState(t, patient, "home", "stale")
		awaitRetries(t, patient, "unreachable")
		rig.Must(t, patient.Ready())
	})

	t.Run("past max_stale every name is SERVFAIL", func(t *testing.T) {
		strict.WaitForLog(t, "older than max_stale (1s)", "To fix")
		for _, name := range []string{steadyName, "nope.service.nomad", "10-9-9-9-80.addr.nomad", "service.nomad", "nomad"} {
			awaitRemark(t, strict.DNS, name, dns.ExtendedErrorCodeNoReachableAuthority, "older than max_stale: "+isUnreachable, rig.ServFail)
		}
		awaitClusterState(t, strict, "home", "expired")
	})

	t.Run("a start from the state file keeps the age", func(t *testing.T) {
		age := awaitMetricAbove(t, patient, 3, dataAge)
		for range 2 { // The second start reads what the first one wrote.
			if saving.Running() {
				saving.Stop(t)
			}
			saving.Start(t)
			saving.Expect(t, "late.service.nomad", dns.TypeA, "10.8.8.8")
			rig.Must(t, saving.Ready())
			if got := saving.Metric(t, dataAge); got < age {
				t.Errorf("the data is %v s old, though Nomad has been down for %v s", got, age)
			}
		}
		awaitRemark(t, saving.DNS, steadyName, dns.ExtendedErrorCodeStaleAnswer, isUnreachable, steadyAddress)
		saving.WaitForLog(t, "Loaded 3 services from the state file")
	})

	startOn := func(t *testing.T, content string, options ...string) *rig.CoreDNS {
		t.Helper()
		server := rig.NewCoreDNS(t, rig.CoreDNSOptions{Nomad: d.nomad, Corefile: rig.Corefile(append(options, keepState, "startup_timeout 100ms")...)})
		rig.WriteFile(t, server.Dir, "state", content)
		server.Start(t)
		return server
	}

	t.Run("max_stale holds for the state file", func(t *testing.T) {
		awaitRemark(t, startOn(t, saved, "max_stale 2s").DNS, steadyName, dns.ExtendedErrorCodeNoReachableAuthority, "max_stale", rig.ServFail)
	})

	for _, tt := range []struct{ name, content, option, warning string }{
		{name: "empty", content: "", warning: "corrupt"},
		{name: "cut short", content: saved[:len(saved)-40], warning: "cut short"},
		{name: "corrupt", content: strings.Replace(saved, steadyAddress, "10.6.6.6", 1), warning: "corrupt"},
		{name: "newer", content: strings.Replace(saved, `"version":1`, `"version":2`, 1), warning: "newer release"},
		{name: "of another cluster", content: saved, option: "address http://" + rig.Loopback(rig.Port(t)), warning: "another cluster"},
		{name: "of another region", content: saved, option: "region south", warning: "another cluster"},
		{name: "of other namespaces", content: saved, option: "namespaces default shop", warning: "another cluster or configuration"},
	} {
		t.Run("a state file is ignored if "+tt.name, func(t *testing.T) {
			server := startOn(t, tt.content, tt.option)
			awaitRemark(t, server.DNS, steadyName, dns.ExtendedErrorCodeNotReady, "nothing loaded yet", rig.ServFail)
			awaitClusterState(t, server, "home", "loading")
			expectLoggedOnce(t, server, "[WARNING]", "Ignoring the state file", tt.warning)
			server.Stop(t)
			if left := awaitFileWith(t, filepath.Join(server.Dir, "state"), ""); left != tt.content {
				t.Errorf("with nothing loaded, the file was replaced by:\n%s", left)
			}
		})
	}

	mended := startOn(t, "not a state file")
	folder := rig.Dir(t)
	homeless := rig.StartCoreDNS(t, rig.CoreDNSOptions{Nomad: d.nomad, Corefile: rig.Corefile("state "+folder+"/state", "startup_timeout 100ms")})
	rig.Must(t, os.Mkdir(folder+"/state", 0o755)) // No file can take its place, even as root.
	d.servers = append(d.servers, mended, homeless)
	saving.Probe(t, steadyName, dns.TypeA, steadyAddress)
	d.nomad.Servers[0].Start(t)

	t.Run("all follow Nomad when it returns", func(t *testing.T) {
		d.expectRecovery(t)
		for _, server := range d.servers {
			awaitClusterState(t, server, "home", "current")
			server.AwaitMetric(t, 0, dataAge)
		}
		awaitFileWith(t, filepath.Join(mended.Dir, "state"), steadyAddress)
		expectLoggedOnce(t, homeless, "Cannot write the state file")
	})

	t.Run("the log has a line for each change of state, and none for a retry", func(t *testing.T) {
		expectLoggedOnce(t, patient, "[WARNING]", isUnreachable, "last known data", "To fix")
		expectLoggedOnce(t, patient, "[INFO]", "Following Nomad again")
		// A server that starts can fail in other ways first, such as having no leader.
		for _, line := range patient.LogLines("[WARNING]") {
			problem, _, _ := strings.Cut(line, "(")
			expectLoggedOnce(t, patient, problem, "last known data")
		}
	})
}
