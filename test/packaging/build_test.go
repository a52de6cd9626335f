package packaging

import (
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// besideForward has nomad and forward in one block, and the upstream in another.
const besideForward = `.:{{.Port}} {
	bind 127.0.0.1
	forward . 127.0.0.1:{{.Upstream}}
	nomad {
		address {{.Nomad}}
	}
}
.:{{.Upstream}} {
	bind 127.0.0.1
	hosts /dev/null {
		192.0.2.7 example.org
	}
}
`

func startBesideForward(t *testing.T, binary string) *rig.CoreDNS {
	t.Helper()
	nomad := rig.StartNomad(t, rig.NomadOptions{})
	nomad.Run(t, rig.Job{ID: "web", Services: []rig.Service{{Name: "web", Address: "10.0.0.1", Port: 80}}})
	return rig.StartCoreDNS(t, rig.CoreDNSOptions{
		Binary: binary, Nomad: nomad, Corefile: besideForward,
		Vars: map[string]string{"Upstream": strconv.Itoa(rig.Ports(t, 1))},
	})
}

func wantServesNomadAndForwards(t *testing.T, binary string) {
	t.Helper()
	server := startBesideForward(t, binary)
	// The stock plugin has no such name.
	server.Await(t, "_web._tcp.service.nomad", dns.TypeSRV, "1 1 80 10-0-0-1-80.addr.nomad.")
	server.Expect(t, "web.service.nomad", dns.TypeA, "10.0.0.1")
	server.Expect(t, "example.org", dns.TypeA, "192.0.2.7")
	if warnings := server.LogLines("WARNING", "forward"); len(warnings) > 0 {
		t.Errorf("nomad comes before forward, yet: %q", warnings)
	}
}

// wantRunsTheJob also wants an outside name to outlive its resolver, which no stock plugin brings about here.
func wantRunsTheJob(t *testing.T, binary, version string) {
	t.Helper()
	upstream := rig.StartCoreDNS(t, rig.CoreDNSOptions{Corefile: ".:{{.Port}} {\nbind 127.0.0.1\nhosts /dev/null {\n192.0.2.7 example.org\nttl 1\n}\n}"})
	nomad, port := rig.StartNomad(t, rig.NomadOptions{}), rig.Port(t)
	nomad.SubmitDNS(t, port, "binary="+binary, `upstreams=["`+upstream.Addr+`"]`)
	node := rig.DNSAt(rig.Loopback(port))
	node.Await(t, "coredns.service.nomad", dns.TypeA, "127.0.0.1")
	wantText(t, node.OverTCP().Query(t, "_status.nomad", dns.TypeTXT).String(), `"version=`+version+`"`)
	node.Expect(t, "example.org", dns.TypeA, "192.0.2.7")
	upstream.Kill(t)
	rig.Eventually(t, func() error {
		if reply := node.Query(t, "example.org", dns.TypeA); len(reply.Answer) != 1 || !rig.IsStale(reply) {
			return fmt.Errorf("want the old answer, got\n%v", reply)
		}
		return nil
	})
}

func TestBuildFromAClone(t *testing.T) {
	t.Parallel()
	checkout := clone(t)
	build(t, checkout, "build")
	binary := filepath.Join(checkout, "bin", "coredns")
	wantText(t, run(t, "", binary, "-version"), "coredns-nomad-"+version+"\n")
	wantServesNomadAndForwards(t, binary)
}

func TestBuildThroughPluginCfg(t *testing.T) {
	t.Parallel()
	checkout := clone(t)
	build(t, checkout, "build-full")
	binary := filepath.Join(checkout, "bin", "coredns-full")

	info, err := buildinfo.ReadFile(binary)
	rig.Must(t, err)
	if info.Path != "github.com/coredns/coredns" {
		t.Errorf("the main package is %s, want upstream's", info.Path)
	}
	wantText(t, info.String(), "dep\t"+module)
	wantText(t, run(t, "", binary, "-plugins"), "kubernetes", "route53", "nomad")
	wantRunsTheJob(t, binary, "v0.0.0")
	wantServesNomadAndForwards(t, binary)
	if changes := run(t, checkout, "git", "status", "--porcelain"); changes != "" {
		t.Errorf("the build changed the checkout:\n%s", changes)
	}
}

func TestDocumentedPluginCfgStepsAreThoseThatBuildFullRuns(t *testing.T) {
	t.Parallel()
	script := read(t, rig.RepoPath(t, "scripts/build-full"))
	steps := regexp.MustCompile("(?ms)^(module=.*?)^```")
	coreDNS := strings.TrimSpace(run(t, "", "go", "list", "-m", "-f", "{{.Version}}", "github.com/coredns/coredns"))

	pages, err := filepath.Glob(rig.RepoPath(t, "*.md"))
	rig.Must(t, err)
	pages = slices.DeleteFunc(pages, func(page string) bool { return !strings.Contains(read(t, page), "go generate") })

	for _, page := range append(pages, rig.RepoPath(t, "docs/install.md")) {
		text := read(t, page)
		match := steps.FindStringSubmatch(text)
		if match == nil || !strings.Contains(script, "\n"+match[1]+"\n") {
			t.Errorf("the steps in %s differ from those in scripts/build-full: %q", page, match)
		}
		wantText(t, text, "--branch "+coreDNS+" ")
	}
}

func TestBuildWithNomadAfterForwardWarns(t *testing.T) {
	t.Parallel()
	binary := filepath.Join(t.TempDir(), "coredns")
	run(t, "", "nice", "go", "build", "-o", binary, "./stockorder")
	server := startBesideForward(t, binary)
	if len(server.LogLines("WARNING", "plugin/nomad", "forward")) != 1 {
		t.Errorf("want one warning about forward, got:\n%s", server.Log())
	}
}

func TestReleaseArchives(t *testing.T) {
	t.Parallel()
	checkout := clone(t)
	build(t, checkout, "dist")
	dist := filepath.Join(checkout, "dist")
	verified := run(t, dist, "env", "LC_ALL=C", "sha256sum", "--check", "--strict", "SHA256SUMS")

	unpacked := t.TempDir()
	name := func(arch string) string { return "coredns-nomad_" + version + "_linux_" + arch }
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		wantText(t, verified, name(arch)+".tar.gz: OK")
		run(t, unpacked, "tar", "-xzf", filepath.Join(dist, name(arch)+".tar.gz"))
		wantText(t, read(t, filepath.Join(unpacked, name(arch), "LICENSE")), "Apache License")
		for _, file := range []string{"system.nomad.hcl", "system.policy.hcl", "coredns.vars", "alerts.yml"} {
			wantText(t, read(t, filepath.Join(unpacked, name(arch), "deploy", file)), rig.ReadFile(t, "deploy/"+file))
		}
		wantStatic(t, filepath.Join(unpacked, name(arch), "coredns"), machine)
	}

	binary := filepath.Join(unpacked, name(runtime.GOARCH), "coredns")
	wantText(t, run(t, "", binary, "-version"), "coredns-nomad-"+version+"\n")
	wantRunsTheJob(t, binary, version)
}

func wantStatic(t *testing.T, binary string, machine elf.Machine) {
	t.Helper()
	file, err := elf.Open(binary)
	rig.Must(t, err)
	defer file.Close()
	if file.Machine != machine {
		t.Errorf("%s is for %v, want %v", binary, file.Machine, machine)
	}
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Errorf("%s needs a dynamic loader", binary)
	}
}
