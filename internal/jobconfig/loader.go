package jobconfig

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/coredns/caddy"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/google/renameio/v2/maybe"

	"github.com/corednsnomad/coredns-nomad/internal/capture"
)

var log = clog.NewWithPlugin("nomad")

// Flag names the file of variables. It is a flag so that a CoreDNS which lacks this package
// refuses to start. With no Corefile, that would answer every name with the client's own address.
const Flag = "nomad-job"

// Register gives CoreDNS the flag, and with it the job's Corefile.
func Register() {
	path := flag.String(Flag, "", "Build the Corefile from this file of the system job's variables")
	l := &loader{defaults: defaults{node: newNode()}}
	runsJob := func() bool {
		conf := flag.Lookup("conf") // The fallback adds it to the job's command line.
		return *path != "" && (conf == nil || conf.Value.String() == "")
	}
	// Until the job's Corefile has started, the last good one may need those secrets.
	caddy.RegisterEventHook(Flag, func(event caddy.EventName, _ any) error {
		if event == caddy.InstanceStartupEvent && runsJob() {
			removeExposedSecrets(os.Getenv("NOMAD_ALLOC_DIR"))
		}
		return nil
	})
	caddy.RegisterCaddyfileLoader(Flag, caddy.LoaderFunc(func(serverType string) (caddy.Input, error) {
		if !runsJob() {
			return nil, nil
		}
		return l.load(*path, serverType)
	}))
}

func corefilePath(dir string) string { return filepath.Join(dir, "Corefile") }

// loader builds the Corefile at start-up, and for each look of the reload plugin.
type loader struct {
	mu sync.Mutex
	defaults
	// last is the Corefile on disk, and logged the notes that came with it.
	last   string
	logged []string
}

// load leaves both Corefiles beside the variables: one for people to read, and one for the fallback.
func (l *loader) load(path, serverType string) (caddy.Input, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	v, err := Read(path)
	if err != nil {
		return nil, err
	}
	dir := filepath.Dir(path)
	if v.isOn(v.Capture) {
		_ = capture.Exempt() // The last server's lease may still hold. Any error comes again in apply.
	}
	unapplied := l.apply(v, readOptions(dir, v.Options))
	for _, note := range l.notes {
		if !slices.Contains(l.logged, note) {
			log.Warning(note)
		}
	}
	l.logged = l.notes
	corefile, err := v.Corefile(dir)
	if corefile != l.last || corefile == "" {
		l.last = corefile
		unwritten := errors.Join(
			maybe.WriteFile(corefilePath(dir), []byte(corefile), 0o644),
			maybe.WriteFile(corefilePath(dir)+".outside", []byte(v.LastResort(dir)), 0o644))
		if unwritten != nil {
			log.Warningf("Cannot write the job's Corefiles to disk: %v", unwritten)
		}
	}
	return caddy.CaddyfileInput{Contents: []byte(corefile), Filepath: corefilePath(dir), ServerTypeName: serverType}, errors.Join(unapplied, err)
}

// removeExposedSecrets deletes those that the job of 1d4d56c kept in the data folder,
// which each allocation hands to the next, and which Nomad's file API shows.
func removeExposedSecrets(allocDir string) {
	if allocDir == "" {
		return
	}
	for _, pattern := range []string{"peers.key*", "agent_token", "publish_key"} {
		files, _ := filepath.Glob(filepath.Join(allocDir, "data", pattern))
		for _, file := range files {
			if err := os.Remove(file); err != nil {
				log.Warningf("A secret stays readable for all who have read-fs: %v", err)
			}
		}
	}
}
