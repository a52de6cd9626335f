package packaging

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// demo is a running "make demo" with a TMPDIR of its own, by which its
// processes, mounts and files can be told from all others.
type demo struct {
	cmd      *exec.Cmd
	tmp, log string
	exited   chan struct{}
}

func startDemo(t *testing.T, checkout, path string) *demo {
	t.Helper()
	tmp, err := os.MkdirTemp("", "") // t.TempDir is too long for Nomad's sockets
	rig.Must(t, err)
	d := &demo{tmp: tmp, log: filepath.Join(t.TempDir(), "log"), exited: make(chan struct{})}
	log, err := os.Create(d.log)
	rig.Must(t, err)
	defer log.Close()

	d.cmd = exec.Command("make", "demo")
	d.cmd.Dir, d.cmd.Stdout, d.cmd.Stderr = checkout, log, log
	d.cmd.Env = append(os.Environ(), "PATH="+path, "TMPDIR="+tmp,
		"TOOLS_DIR="+cmp.Or(os.Getenv("TOOLS_DIR"), rig.RepoPath(t, ".tools")),
		"NOMAD_ADDR=unix://"+tmp+"/my-cluster.sock", "NOMAD_REGION=my-region", "NOMAD_NAMESPACE=my-team")
	d.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	rig.Must(t, d.cmd.Start())
	go func() {
		defer close(d.exited)
		_ = d.cmd.Wait() // make reports the interrupt as a failure
	}()
	t.Cleanup(func() {
		d.interrupt(t)
		os.RemoveAll(tmp)
	})
	return d
}

func (d *demo) running() bool {
	select {
	case <-d.exited:
		return false
	default:
		return true
	}
}

// await returns the demo's output once it holds text.
func (d *demo) await(t *testing.T, text string) string {
	t.Helper()
	var output string
	rig.Within(t, 10*time.Minute, func() error { // the build may be cold
		running := d.running()
		if output = read(t, d.log); strings.Contains(output, text) {
			return nil
		}
		if !running {
			t.Fatalf("the demo ended before %q:\n%s", text, output)
		}
		return fmt.Errorf("no %q in:\n%s", text, output)
	})
	return output
}

// interrupt does what a terminal does on Ctrl-C.
func (d *demo) interrupt(t *testing.T) {
	t.Helper()
	if d.running() {
		rig.Must(t, syscall.Kill(-d.cmd.Process.Pid, syscall.SIGINT))
	}
	select {
	case <-d.exited:
	case <-time.After(rig.Patience):
		t.Fatalf("the demo did not stop:\n%s", read(t, d.log))
	}
}

// processes lists the command lines of those that inherited the demo's TMPDIR.
func (d *demo) processes() []string {
	var found []string
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		environment, _ := os.ReadFile(dir + "/environ") // another user's, or gone
		if strings.Contains(string(environment), d.tmp) {
			command, _ := os.ReadFile(dir + "/cmdline")
			found = append(found, strings.ReplaceAll(string(command), "\x00", " "))
		}
	}
	return found
}

func (d *demo) wantNothingLeft(t *testing.T) {
	t.Helper()
	rig.Within(t, 10*time.Second, func() error {
		if left := d.processes(); len(left) > 0 {
			return fmt.Errorf("processes left: %q", left)
		}
		return nil
	})
	if mounts := read(t, "/proc/mounts"); strings.Contains(mounts, d.tmp) {
		t.Errorf("mounts left under %s:\n%s", d.tmp, mounts)
	}
	if entries, err := os.ReadDir(d.tmp); err != nil || len(entries) > 0 {
		t.Errorf("files left: %v, %v", entries, err)
	}
	if output := read(t, d.log); strings.Contains(output, "\ndemo: ") {
		t.Errorf("the demo reported an error:\n%s", output)
	}
}

// suggestions returns the commands that the demo invites its user to paste.
func suggestions(output string) []string {
	var commands []string
	_, rest, _ := strings.Cut(output, "Try these")
	for line := range strings.Lines(rest) {
		if strings.HasPrefix(line, "  ") {
			commands = append(commands, strings.TrimSpace(line))
		}
	}
	return commands
}

func TestDemo(t *testing.T) {
	t.Parallel()
	for _, address := range []string{"127.0.0.1:4646", "127.0.0.1:4647", "127.0.0.1:4648"} {
		if listener, err := net.Listen("tcp", address); err == nil {
			defer listener.Close()
		} else if !errors.Is(err, syscall.EADDRINUSE) {
			t.Fatalf("cannot occupy Nomad's default port: %v", err)
		}
	}
	checkout, dig, withoutDig := clone(t), rig.Tool(t, "dig"), pathWithout(t, "dig")

	for name, test := range map[string]struct{ path, client string }{
		"with dig":    {filepath.Dir(dig) + ":" + withoutDig, "dig @127.0.0.1"},
		"without dig": {withoutDig, " ask 127.0.0.1:"},
	} {
		t.Run(name, func(t *testing.T) {
			d := startDemo(t, checkout, test.path)
			output := d.await(t, "Press Ctrl-C")
			wantText(t, output, "db.service.nomad. 5 IN A 127.0.0.1", "primary.db.service.default.nomad. 5 IN SRV",
				"_why.web.service.nomad.", "withheld: a check is failing", test.client)
			before, after, _ := strings.Cut(output, "Stopping the hub")
			wantText(t, before, "role=hub", "followers=2", "role=follower")
			wantText(t, after, "role=hub", "followers=1", "role=follower")
			wantText(t, strings.Join(d.processes(), "\n"), "agent -dev", "-conf local/Corefile", "demo serve")
			page, err := rig.Get(regexp.MustCompile(`The status page.* (http\S+)`).FindStringSubmatch(output)[1])
			rig.Must(t, err)
			wantText(t, page, "checkout has no healthy instance", "checkout-ready")
			followSuggestions(t, test.path, suggestions(output))
			d.interrupt(t)
			d.wantNothingLeft(t)
		})
	}

	t.Run("interrupted while its jobs start", func(t *testing.T) {
		d := startDemo(t, checkout, withoutDig)
		d.await(t, "Running the jobs")
		rig.Eventually(t, func() error {
			if !strings.Contains(strings.Join(d.processes(), "\n"), "executor") {
				return errors.New("no task is starting yet")
			}
			return nil
		})
		d.interrupt(t)
		d.wantNothingLeft(t)
	})
}

func followSuggestions(t *testing.T, path string, commands []string) {
	t.Helper()
	if len(commands) != 5 {
		t.Fatalf("got suggestions %q; want look-up, stop, look-up, scale, look-up", commands)
	}
	paste := func(command string) string { return run(t, "", "env", "-i", "PATH="+path, "sh", "-c", command) }
	wantInstances := func(command string, want int) {
		t.Helper()
		rig.Eventually(t, func() error {
			if answer := paste(command); strings.Count(answer, "SRV") != want {
				return fmt.Errorf("%s: want %d SRV records, got:\n%s", command, want, answer)
			}
			return nil
		})
	}
	wantInstances(commands[0], 2)
	paste(commands[1])
	wantInstances(commands[2], 0)
	paste(commands[3])
	wantInstances(commands[4], 4)
}
