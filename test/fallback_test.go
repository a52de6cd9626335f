package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

func TestCheckReadsACorefileWithoutRunningIt(t *testing.T) {
	t.Parallel()
	// A run would fail on this port, which is taken, and connect to it as Nomad.
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	defer taken.Close()
	block := func(option string) string {
		return fmt.Sprintf("nomad:%d {\n bind 127.0.0.1\n nomad {\n address http://%s\n %s\n }\n}\n",
			taken.Addr().(*net.TCPAddr).Port, taken.Addr(), option)
	}
	for name, test := range map[string]struct {
		corefile, want string
		valid          bool
	}{
		"valid":           {block("ttl 30"), "is valid", true},
		"with CRLF":       {strings.ReplaceAll(block("ttl 30"), "\n", "\r\n"), "is valid", true},
		"a typo":          {block("tll 30"), "Corefile:5", false},
		"one block twice": {block("") + block(""), "already defined", false},
		"only a comment":  {"# none yet\n", "no server block", false},
		"with CR alone":   {strings.ReplaceAll("# DNS\n"+block(""), "\n", "\r"), "no server block", false},
		"no such file":    {"", "no such file", false},
	} {
		t.Run(name, func(t *testing.T) {
			cmd := exec.Command(rig.RepoPath(t, "bin/coredns"), "-check")
			cmd.Dir, cmd.Env = t.TempDir(), rig.CleanEnv()
			if test.corefile != "" {
				rig.WriteFile(t, cmd.Dir, "Corefile", test.corefile)
			}
			out, err := cmd.CombinedOutput()
			if (err == nil) != test.valid || !strings.Contains(string(out), test.want) {
				t.Errorf("got %v and %q, want %q", err, out, test.want)
			}
		})
	}
}

func TestFallbackCorefiles(t *testing.T) {
	t.Parallel()
	port := rig.Ports(t, 2)
	server, ready := rig.DNSAt(rig.Loopback(port)), "http://"+rig.Loopback(port+1)+"/ready"
	corefile := func(address, more string) string {
		return fmt.Sprintf(".:%d {\n bind 127.0.0.1\n ready %s\n hosts /dev/null {\n %s which.test\n fallthrough\n }\n %s\n}\n",
			port, rig.Loopback(port+1), address, more)
	}
	p := rig.NewProcess(t, rig.RepoPath(t, "bin/coredns"), "-conf", "Corefile")
	p.Env = []string{"COREDNS_LAST_GOOD=good", "COREDNS_LAST_RESORT=outside"}
	rig.WriteFile(t, p.Dir, "outside", corefile("192.0.2.1", "fallback"))
	start := func(t *testing.T, content string) {
		t.Helper()
		p.ClearLog()
		rig.WriteFile(t, p.Dir, "Corefile", content)
		p.Start(t)
		t.Cleanup(func() { p.Kill(t) })
	}
	expectFallback := func(t *testing.T, address, cause string) {
		t.Helper()
		p.WaitForLog(t, "Cannot serve Corefile", cause)
		server.Await(t, "which.test", dns.TypeA, address)
		if _, err := rig.Get(ready); err == nil || !strings.Contains(err.Error(), "503") || !strings.Contains(err.Error(), cause) {
			t.Errorf("want not ready with the cause, got %v", err)
		}
	}

	t.Run("with no good one yet, the last resort", func(t *testing.T) {
		start(t, corefile("192.0.2.2", "tpyo"))
		expectFallback(t, "192.0.2.1", "tpyo")
	})

	t.Run("one that works is ready, and kept", func(t *testing.T) {
		// Only the directive is marked, and not a zone that starts like it.
		start(t, corefile("192.0.2.3", "")+fmt.Sprintf("ready.test:%d {\n bind 127.0.0.1\n}\n", port))
		p.WaitUntil(t, func() error {
			_, missing := os.Stat(filepath.Join(p.Dir, "good"))
			_, notReady := rig.Get(ready)
			return errors.Join(missing, notReady)
		})
		p.Stop(t)
		if status := p.Wait(t); status != 0 {
			t.Errorf("SIGTERM gave the status %d", status)
		}
	})

	for cause, line := range map[string]string{
		"tpyo":                  "tpyo",
		"cannot assign request": "pprof 192.0.2.99:6053",
		"Loop":                  "loop\n forward . " + server.Addr,
	} {
		t.Run("the last good one after "+cause, func(t *testing.T) {
			start(t, corefile("192.0.2.4", line))
			expectFallback(t, "192.0.2.3", cause)
		})
	}

	t.Run("the last good one in place of an empty one", func(t *testing.T) {
		start(t, "")
		expectFallback(t, "192.0.2.3", "no server block")
	})

	// A power cut leaves the last two.
	for damage, content := range map[string]string{"broken": ". {\n tpyo\n}", "empty": "", "all zeros": strings.Repeat("\x00", 4096)} {
		t.Run("the last resort if that is "+damage, func(t *testing.T) {
			rig.WriteFile(t, p.Dir, "good", content)
			start(t, corefile("192.0.2.5", "tpyo"))
			expectFallback(t, "192.0.2.1", "tpyo")
		})
	}

	t.Run("with all broken, it exits", func(t *testing.T) {
		rig.WriteFile(t, p.Dir, "outside", ". {\n tpyo\n}")
		start(t, corefile("192.0.2.6", "tpyo"))
		if status := p.Wait(t); status != 1 {
			t.Errorf("got the status %d, want 1", status)
		}
	})
}

// A command in nomad alloc exec has the task's variables.
func TestFlagsMeanTheSameWithAFallback(t *testing.T) {
	t.Parallel()
	for flags, want := range map[string]string{
		"-version":         "coredns-nomad-",
		"-plugins":         "nomad",
		"Corefile":         `there is no command "Corefile"`,
		"-log-format json": `"level":"ERROR"`,
		"-log-format xml":  "expected text or json",
	} {
		// No Corefile can be read, so whatever goes wrong, nothing listens.
		cmd := exec.Command(rig.RepoPath(t, "bin/coredns"), append([]string{"-conf", "missing"}, strings.Fields(flags)...)...)
		cmd.Dir, cmd.Env = t.TempDir(), append(rig.CleanEnv(), "COREDNS_LAST_GOOD=good")
		if out, _ := cmd.CombinedOutput(); !strings.Contains(string(out), want) {
			t.Errorf("%s: got %q, want %q", flags, out, want)
		}
	}
}

func TestANewProgramThatIsStoppedEarlyHasNotCrashed(t *testing.T) {
	t.Parallel()
	port := rig.Port(t)
	p := rig.NewProcess(t, rig.RepoPath(t, "bin/coredns"), "-conf", "Corefile")
	p.Env = []string{"COREDNS_LAST_PROGRAM=program", "NOMAD_ALLOC_ID=one"}
	rig.WriteFile(t, p.Dir, "program", "an earlier release")
	rig.WriteFile(t, p.Dir, "Corefile", fmt.Sprintf(".:%d {\nbind 127.0.0.1\n}", port))
	for range 2 {
		p.Start(t)
		p.WaitForLog(t, "CoreDNS-")
		p.Stop(t)
		if strings.Contains(p.Log(), "crashed") {
			t.Fatal(p.Log())
		}
		p.ClearLog()
	}
}
