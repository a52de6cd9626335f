package main

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	clog "github.com/coredns/coredns/plugin/pkg/log"
)

const serverType = "dns"

// These are variables and not flags, so that a job which sets them also runs
// a CoreDNS that was built from plugin.cfg.
const (
	lastProgramVariable = "COREDNS_LAST_PROGRAM"
	lastGoodVariable    = "COREDNS_LAST_GOOD"
	lastResortVariable  = "COREDNS_LAST_RESORT"
	// causeVariable is set for a process that stands in for another.
	causeVariable = "COREDNS_FALLBACK_CAUSE"
)

// fallbackFiles are the Corefiles to serve when the given one cannot be. Nomad stops
// a node's DNS before it starts the next version, so a mistake would leave none.
type fallbackFiles struct {
	// lastGood is kept by this program. lastResort is for when that is missing or fails too.
	lastGood, lastResort string
	// lastProgram is kept too, for when the next one cannot run or crashes as it starts.
	lastProgram string
}

func fallbacksFromEnvironment() fallbackFiles {
	return fallbackFiles{os.Getenv(lastGoodVariable), os.Getenv(lastResortVariable), os.Getenv(lastProgramVariable)}
}

// run stands in for coremain.Run, which exits on the errors that this must survive.
func (f fallbackFiles) run() {
	caddy.OnProcessExit = append(caddy.OnProcessExit, f.endTrial) // To be stopped is no crash.
	caddy.TrapSignals()
	log.SetFlags(0)
	if err := clog.Configure(flagValue("log-format"), os.Stdout); err != nil {
		clog.Fatal(err)
	}
	if err := clog.RegisterListener(fatalListener(fallBack)); err != nil {
		clog.Fatal(err)
	}

	standsIn := os.Getenv(causeVariable) != ""
	if !standsIn {
		f.startTrial()
	}
	caddy.RegisterEventHook("last-good", func(event caddy.EventName, _ any) error {
		if event == caddy.InstanceStartupEvent { // A reload too.
			time.AfterFunc(f.probation(), func() { f.pass(standsIn) })
		}
		return nil
	})
	corefile, err := caddy.LoadCaddyfile(serverType)
	if err == nil {
		err = checkNotEmpty(corefile)
	}
	if err != nil {
		fallBack(err)
	}
	instance, err := caddy.Start(corefile)
	if err != nil {
		fallBack(err)
	}
	if !dnsserver.Quiet {
		log.Printf("%s-%s", caddy.AppName, caddy.AppVersion)
	}
	instance.Wait()
}

// fallBack replaces this process with one that serves the next Corefile, or exits if none is
// left. A failed start leaves listeners and plugins behind, which only a new process is free of.
func fallBack(cause error) {
	clog.Errorf("Cannot serve %s: %v", cmp.Or(flagValue("conf"), "the job's Corefile"), cause)
	_ = os.Setenv(causeVariable, cmp.Or(os.Getenv(causeVariable), cause.Error()))
	for _, variable := range []string{lastGoodVariable, lastResortVariable} {
		next := os.Getenv(variable)
		_ = os.Unsetenv(variable) // Each is tried once.
		content, _ := os.ReadFile(next)
		if checkNotEmpty(caddy.CaddyfileInput{Contents: content, Filepath: next}) != nil {
			continue
		}
		clog.Warningf("Serving %s in its place, and reporting not ready. To fix: correct the mistake above, and run the job again", next)
		self, err := os.Executable()
		if err == nil {
			err = restartWith(self, next)
		}
		clog.Error(err)
	}
	os.Exit(1)
}

// restartWith returns only if it fails.
func restartWith(program, corefile string) error {
	return syscall.Exec(program, slices.Concat(os.Args, []string{"-conf", corefile}), os.Environ())
}

// fatalListener hears of a plugin that is about to end the process, as loop does.
type fatalListener func(error)

func (l fatalListener) Fatal(prefix string, v ...any) { l(errors.New(prefix + fmt.Sprint(v...))) }

func (l fatalListener) Fatalf(prefix, format string, v ...any) {
	l.Fatal(prefix, fmt.Sprintf(format, v...))
}

func (fatalListener) Name() string                    { return "fallback" }
func (fatalListener) Debug(string, ...any)            {}
func (fatalListener) Debugf(string, string, ...any)   {}
func (fatalListener) Info(string, ...any)             {}
func (fatalListener) Infof(string, string, ...any)    {}
func (fatalListener) Warning(string, ...any)          {}
func (fatalListener) Warningf(string, string, ...any) {}
func (fatalListener) Error(string, ...any)            {}
func (fatalListener) Errorf(string, string, ...any)   {}
