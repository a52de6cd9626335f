package rig

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const logTailLines = 40

// errExited ends a wait early, since a dead program will never get there.
var errExited = errors.New("has exited")

// Process is a program that can be stopped and started again. It is killed when
// the T that created it ends, and after a failure the tail of its log is shown.
type Process struct {
	Dir  string   // the working directory, made by Dir
	Args []string // the program and its arguments
	Env  []string // NAME=value, on top of CleanEnv

	run      atomic.Pointer[run] // the latest
	logStart atomic.Int64
}

type run struct {
	cmd    *exec.Cmd
	exited chan struct{}
	frozen atomic.Bool
}

// Start runs a program in a directory of its own. It must stay in the foreground.
func Start(t T, args ...string) *Process {
	t.Helper()
	p := NewProcess(t, args...)
	p.Start(t)
	return p
}

// NewProcess is Start without the start, so files can go in Dir and Env be set.
func NewProcess(t T, args ...string) *Process {
	t.Helper()
	p := &Process{Dir: Dir(t), Args: args}
	t.Cleanup(func() {
		p.Kill(t)
		if t.Failed() {
			lines := strings.SplitAfter(p.wholeLog(), "\n")
			t.Logf("the log of %v ends:\n%s", p, strings.Join(lines[max(0, len(lines)-logTailLines):], ""))
		}
	})
	return p
}

// CleanEnv is this process's environment without the variables that would lead
// a program to the developer's own cluster or cloud account.
func CleanEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		product, _, _ := strings.Cut(variable, "_")
		return product == "NOMAD" || product == "CONSUL" || product == "VAULT" || product == "AWS" || product == "CLOUDFLARE"
	})
}

func (p *Process) String() string { return filepath.Base(p.Args[0]) + " in " + p.Dir }

// Start runs the program, and does not wait for it to be ready.
func (p *Process) Start(t T) {
	t.Helper()
	if p.Running() {
		t.Fatalf("%v is already running", p)
	}
	log, err := os.OpenFile(p.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	Must(t, err)
	defer func() { _ = log.Close() }()

	cmd := exec.Command(p.Args[0], p.Args[1:]...)
	cmd.Dir, cmd.Env = p.Dir, append(CleanEnv(), p.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	Must(t, cmd.Start())
	r := &run{cmd: cmd, exited: make(chan struct{})}
	p.run.Store(r)
	go func() {
		_ = cmd.Wait() // Wait reads the status from cmd
		close(r.exited)
	}()
}

// Running tells whether the program was started and has not exited.
func (p *Process) Running() bool {
	r := p.run.Load()
	if r == nil {
		return false
	}
	select {
	case <-r.exited:
		return false
	default:
		return true
	}
}

// PID is the process ID of the latest start.
func (p *Process) PID() int { return p.run.Load().cmd.Process.Pid }

// Signal sends a signal to the program.
func (p *Process) Signal(t T, signal syscall.Signal) {
	t.Helper()
	if err := p.run.Load().cmd.Process.Signal(signal); err != nil {
		t.Fatalf("signalling %v: %v", p, err)
	}
}

// Wait waits for the program to exit, and returns its status.
func (p *Process) Wait(t T) int {
	t.Helper()
	r := p.run.Load()
	select {
	case <-r.exited:
	case <-time.After(Patience):
		t.Fatalf("%v did not exit in %v", p, Patience)
	}
	return r.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM and waits for the exit.
func (p *Process) Stop(t T) {
	t.Helper()
	p.Signal(t, syscall.SIGTERM)
	p.Wait(t)
}

// Kill ends the program and its process group at once, if it is running.
func (p *Process) Kill(t T) {
	t.Helper()
	if p.Running() {
		_ = syscall.Kill(-p.PID(), syscall.SIGKILL) // it may just have exited
		p.Wait(t)
	}
}

// Freeze suspends the program. Its sockets stay open, and silent.
func (p *Process) Freeze(t T) {
	t.Helper()
	p.run.Load().frozen.Store(true)
	p.Signal(t, syscall.SIGSTOP)
	// Its threads go on answering until one of them has run to take the signal.
	Must(t, unix.Waitid(unix.P_PID, p.PID(), nil, unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil))
}

// Thaw undoes Freeze.
func (p *Process) Thaw(t T) {
	t.Helper()
	p.Signal(t, syscall.SIGCONT)
	p.run.Load().frozen.Store(false)
}

func (p *Process) responsive() bool { return p.Running() && !p.run.Load().frozen.Load() }

// WaitUntil is Eventually, but gives up as soon as the program has exited.
func (p *Process) WaitUntil(t T, check func() error) {
	t.Helper()
	Eventually(t, func() error {
		running := p.Running()
		err := check()
		if err != nil && !running {
			return fmt.Errorf("%v %w: %w", p, errExited, err)
		}
		return err
	})
}

// WaitForPort waits until a TCP port on loopback takes connections.
func (p *Process) WaitForPort(t T, port int) {
	t.Helper()
	p.WaitUntil(t, func() error {
		conn, err := net.Dial("tcp", Loopback(port))
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// Log is what the program has printed, over all its starts, since ClearLog.
func (p *Process) Log() string {
	start := p.logStart.Load()
	return p.wholeLog()[start:]
}

// ClearLog hides what has been printed so far from Log, LogLines and WaitForLog.
func (p *Process) ClearLog() { p.logStart.Store(int64(len(p.wholeLog()))) }

// LogLines returns the lines of Log that hold all the texts.
func (p *Process) LogLines(texts ...string) []string {
	var lines []string
	for line := range strings.Lines(p.Log()) {
		if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(line, text) }) {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return lines
}

// WaitForLog waits for a line of Log that holds all the texts, and returns it.
func (p *Process) WaitForLog(t T, texts ...string) string {
	t.Helper()
	var lines []string
	p.WaitUntil(t, func() error {
		if lines = p.LogLines(texts...); len(lines) == 0 {
			return fmt.Errorf("no log line holds %q", texts)
		}
		return nil
	})
	return lines[0]
}

func (p *Process) logPath() string { return filepath.Join(p.Dir, "output.log") }

func (p *Process) wholeLog() string {
	log, _ := os.ReadFile(p.logPath()) // there is none before the first start
	return string(log)
}
