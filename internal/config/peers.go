package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	peersecret "github.com/corednsnomad/coredns-nomad/internal/peers/secret"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// maxHubs keeps down the links, of which each hub has one to every other.
const maxHubs = 100

// Peers is the zero value for a server that stands alone.
type Peers struct {
	// Service is what the peers register as.
	Service registry.Key
	// Job is the job that we run in, if that registers Service. No other's registrations then count.
	Job string
	// Listen is not valid if this peer serves no other.
	Listen netip.AddrPort
	// KeyVariable is in the namespace of Service.
	KeyFile, KeyVariable string
	// Hubs is 0 to go by the number of peers.
	Hubs int
}

// IsSet reports whether the stanza has the peers option.
func (p *Peers) IsSet() bool { return p.Service.Service != "" }

var peersOption = option[draft]{usage: "SERVICE [NAMESPACE] { ... }", minArgs: 1, maxArgs: 2, block: true, apply: (*draft).setPeers}

// variablePath is Nomad's own rule, less the empty segments that its HTTP router would redirect.
var variablePath = regexp.MustCompile(`^[A-Za-z0-9_~-]+(/[A-Za-z0-9_~-]+)*$`)

const maxVariablePath = 128

var peersOptions = options[draft]{
	"listen": {usage: "IP:PORT", minArgs: 1, maxArgs: 1, apply: (*draft).setPeersListen},
	"key_file": {usage: "FILE", minArgs: 1, maxArgs: 1, apply: func(d *draft, l *line) error {
		d.Peers.KeyFile = d.home.path(l.args[0])
		return checkNotEmpty(l.args[0])
	}},
	"key_variable": {usage: "PATH", minArgs: 1, maxArgs: 1, apply: func(d *draft, l *line) error {
		d.Peers.KeyVariable = l.args[0]
		if !variablePath.MatchString(l.args[0]) || len(l.args[0]) > maxVariablePath {
			return fmt.Errorf(`expected the path of a Nomad variable: up to %d letters, digits, "-", "_", "~" and "/"`, maxVariablePath)
		}
		return nil
	}},
	"hubs": {usage: "N", minArgs: 1, maxArgs: 1, apply: func(d *draft, l *line) (err error) {
		d.Peers.Hubs, err = parseCount(l.args[0], maxHubs)
		return err
	}},
}

func (d *draft) setPeers(l *line) error {
	service := registry.Key{Service: l.args[0], Namespace: cmp.Or(env("NOMAD_NAMESPACE"), "default")}
	if len(l.args) > 1 {
		service.Namespace = l.args[1]
	}
	if !nomadapi.Fetchable(service.Service) {
		return fmt.Errorf(`got the service %.80q, expected a name of letters, digits, "-" and "_"`, service.Service)
	}
	if !namespaceName.MatchString(service.Namespace) {
		return fmt.Errorf(`got the namespace %.80q, expected the one that the peers register in`, service.Namespace)
	}
	d.Peers.Service = service
	err := peersOptions.read(d, l.block)
	if err != nil {
		return placedError{err}
	}
	if d.Peers.Listen.IsValid() && service.Namespace == env("NOMAD_NAMESPACE") {
		d.Peers.Job = env("NOMAD_JOB_ID")
	}
	return d.Peers.checkKeys()
}

func (d *draft) setPeersListen(l *line) error {
	address, err := netip.ParseAddrPort(l.args[0])
	if err != nil || address.Port() == 0 || address.Addr().IsUnspecified() || address.Addr().Zone() != "" {
		return fmt.Errorf("got %.80q, expected the IP address and port that this server is registered at, such as 192.0.2.1:5380", l.args[0])
	}
	d.Peers.Listen = netip.AddrPortFrom(address.Addr().Unmap(), address.Port())
	return nil
}

// checkKeys never names a file that does not exist, since a secret may stand in its place.
func (p *Peers) checkKeys() error {
	if p.KeyFile == "" {
		if p.KeyVariable == "" {
			return errors.New("expected key_file or key_variable, for the secret that the peers share")
		}
		return nil
	}
	if p.KeyVariable != "" {
		// The file is only a copy. Whatever it holds is replaced.
		folder, err := os.Stat(filepath.Dir(p.KeyFile))
		if err != nil || !folder.IsDir() {
			return errors.New("key_file: expected a file in a folder that exists")
		}
		return nil
	}
	_, err := peersecret.ReadFile(p.KeyFile)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("key_file: there is no such file: expected the path of a file with one secret a line")
	case err != nil:
		return fmt.Errorf("key_file: %w", err)
	}
	return nil
}
