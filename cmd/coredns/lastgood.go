package main

import (
	"cmp"
	"errors"
	"io"
	"os"
	"time"

	"github.com/coredns/caddy"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/google/renameio/v2/maybe"

	nomad "github.com/corednsnomad/coredns-nomad"
)

// probation is how long a server must run to count as good. The loop plugin gives its
// verdict on a Corefile at once, but a new program must also get through loading the registry.
func (f fallbackFiles) probation() time.Duration {
	if f.isOnTrial() {
		return 30 * time.Second
	}
	return 2 * time.Second
}

// pass ends the probation. The Corefile is good once Nomad too has accepted it.
func (f fallbackFiles) pass(standsIn bool) {
	f.endTrial()
	if standsIn {
		return
	}
	for accepted, err := nomad.Accepted(); !accepted; accepted, err = nomad.Accepted() {
		if err != nil {
			fallBack(err)
		}
		time.Sleep(time.Second)
	}
	if running := caddy.Instances(); len(running) > 0 {
		if err := f.remember(running[0].Caddyfile().Body()); err != nil {
			clog.Warningf("Cannot keep this Corefile and program as the last good ones: %v", err)
		}
	}
}

// remember keeps the Corefile and this program, now that they have proved good. Both
// are synced before they get their names, since they are needed most after a power cut.
func (f fallbackFiles) remember(corefile []byte) error {
	if f.lastProgram != "" {
		if err := keepProgram(f.lastProgram); err != nil {
			return err
		}
	}
	if f.lastGood == "" {
		return nil
	}
	return maybe.WriteFile(f.lastGood, markAsFallback(corefile), 0o600)
}

// runningProgram is what runs, even if its path has another file by now.
const runningProgram = "/proc/self/exe"

// isRunningProgram recognises a copy that keepProgram has made.
func isRunningProgram(path string) bool {
	running, err := os.Stat(runningProgram)
	kept, missing := os.Stat(path)
	return err == nil && missing == nil && kept.Size() == running.Size() && kept.ModTime().Equal(running.ModTime())
}

// isOnTrial reports whether another program is the last good one.
func (f fallbackFiles) isOnTrial() bool {
	_, err := os.Stat(f.lastProgram)
	return err == nil && !isRunningProgram(f.lastProgram)
}

// startTrial gives a new program one start in each allocation. If that one ended
// before endTrial, it crashed, and the last good program takes this one's place.
func (f fallbackFiles) startTrial() {
	if !f.isOnTrial() {
		return
	}
	allocation := os.Getenv("NOMAD_ALLOC_ID")
	if earlier, err := os.ReadFile(f.trialFile()); err != nil || string(earlier) != allocation {
		_ = maybe.WriteFile(f.trialFile(), []byte(allocation), 0o600)
		return
	}
	cause := os.Args[0] + " crashed as it started: see nomad alloc logs -stderr"
	clog.Errorf("%s. Running the last good program in its place, and reporting not ready", cause)
	f.endTrial() // So a restart tries again.
	_ = os.Setenv(causeVariable, cause)
	clog.Error(restartWith(f.lastProgram, f.lastGood))
	_ = os.Unsetenv(causeVariable)
}

func (f fallbackFiles) endTrial() {
	if f.lastProgram != "" {
		_ = os.Remove(f.trialFile())
	}
}

func (f fallbackFiles) trialFile() string { return f.lastProgram + ".trial" }

func keepProgram(path string) error {
	if isRunningProgram(path) {
		return nil
	}
	self, err := os.Open(runningProgram)
	if err != nil {
		return err
	}
	defer self.Close()
	original, err := self.Stat()
	if err != nil {
		return err
	}

	// The draft has one name, so that crashes do not pile up large files.
	draft := path + ".new"
	_ = os.Remove(draft)
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o700)
	if err != nil {
		return err
	}
	defer os.Remove(draft)
	if err := cmp.Or(copyAndSync(file, self), file.Close(), os.Chtimes(draft, original.ModTime(), original.ModTime())); err != nil {
		return err
	}
	return os.Rename(draft, path)
}

// copyAndSync works in steps, because pages that are not yet on disk count against the task's memory.
func copyAndSync(to *os.File, from io.Reader) error {
	for {
		_, err := io.CopyN(to, from, 8<<20)
		if errors.Is(err, io.EOF) {
			return to.Sync()
		}
		if err := cmp.Or(err, to.Sync()); err != nil {
			return err
		}
	}
}
