package config

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

const (
	defaultHealthInterval = 5 * time.Second
	minHealthInterval     = 100 * time.Millisecond
	defaultHealthRate     = 50
	maxHealthRate         = 10000
)

// clusterDraft is a Cluster while its lines are read.
type clusterDraft struct {
	Cluster
	maxStale time.Duration
	// root is the folder that relative paths start from.
	root                         string
	tlsSet, healthSet, filterSet bool
}

func (d *clusterDraft) path(name string) string {
	if d.root == "" || filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(d.root, name)
}

// The stock plugin lets address, token and filter repeat, and reads an empty one as unset.
var clusterOptions = options[clusterDraft]{
	"address": {usage: "URL...", minArgs: 1, maxArgs: unlimited, repeats: true, apply: (*clusterDraft).addAddresses},
	"token": {usage: "TOKEN", minArgs: 1, maxArgs: 1, repeats: true, apply: func(d *clusterDraft, l *line) error {
		d.Connection.Token = strings.TrimSpace(l.args[0])
		return errors.Join(nomadapi.CheckToken(d.Connection.Token), d.checkOneToken())
	}},
	"token_file": {usage: "FILE", minArgs: 1, maxArgs: 1, apply: (*clusterDraft).setTokenFile},
	"tls":        {usage: "[CERT KEY] [CA]", maxArgs: 3, apply: (*clusterDraft).setTLS},
	"tls_servername": {usage: "NAME", minArgs: 1, maxArgs: 1, apply: func(d *clusterDraft, l *line) error {
		d.Connection.TLS.ServerName = l.args[0]
		return checkNotEmpty(l.args[0])
	}},
	"region": {usage: "NAME", minArgs: 1, maxArgs: 1, apply: func(d *clusterDraft, l *line) error {
		d.Connection.Region = l.args[0]
		return checkNotEmpty(l.args[0])
	}},
	"namespaces": {usage: "NAME...", minArgs: 1, maxArgs: unlimited, repeats: true, apply: (*clusterDraft).addNamespaces},
	"filter": {usage: `"EXPR"`, minArgs: 1, maxArgs: 1, repeats: true, apply: func(d *clusterDraft, l *line) error {
		d.Selection.Filter, d.filterSet = l.args[0], true
		return nil
	}},
	"max_stale": {usage: "DURATION", minArgs: 1, maxArgs: 1, apply: func(d *clusterDraft, l *line) (err error) {
		d.maxStale, err = parseAtLeast(l.args[0], time.Millisecond)
		return err
	}},
	"health": {usage: "[INTERVAL [RATE] | off]", maxArgs: 2, apply: (*clusterDraft).setHealth},
}

func checkNotEmpty(text string) error {
	if text == "" {
		return errors.New("got an empty value, as from an unset variable: expected a name")
	}
	return nil
}

func (d *clusterDraft) addAddresses(l *line) error {
	for _, address := range l.args {
		// Another cluster would quietly become the home cluster.
		if address == "" && d.Name == view.Home {
			continue
		}
		if err := nomadapi.CheckAddress(address); err != nil {
			return err
		}
		d.Connection.Addresses = append(d.Connection.Addresses, address)
	}
	return nil
}

func (d *clusterDraft) checkOneToken() error {
	if d.Connection.Token != "" && d.Connection.TokenFile != "" {
		return errors.New("expected token or token_file, not both")
	}
	return nil
}

func (d *clusterDraft) setTokenFile(l *line) error {
	d.Connection.TokenFile = d.path(l.args[0])
	if _, err := nomadapi.ReadTokenFile(d.Connection.TokenFile); err != nil {
		if looksLikeToken.MatchString(l.args[0]) {
			return errors.New("got what looks like a token: expected the path of a file")
		}
		return err
	}
	return d.checkOneToken()
}

var looksLikeToken = regexp.MustCompile(`^([[:xdigit:]-]{36}|eyJ[\w.-]+)$`)

func (d *clusterDraft) setTLS(l *line) error {
	files, settings := l.args, &d.Connection.TLS
	if slices.Contains(files, "") {
		return errors.New("got an empty value, as from an unset variable: expected a file")
	}
	if len(files) >= 2 {
		settings.Cert, settings.Key, files = d.path(files[0]), d.path(files[1]), files[2:]
	}
	if len(files) == 1 {
		settings.CA = d.path(files[0])
	}
	d.tlsSet = true
	return settings.Check()
}

var namespaceName = regexp.MustCompile(`^[a-zA-Z0-9-]{1,63}$`)

func (d *clusterDraft) addNamespaces(l *line) error {
	for _, namespace := range l.args {
		if namespace != nomadapi.AllNamespaces && !namespaceName.MatchString(namespace) {
			return fmt.Errorf(`got %q, expected names of up to 63 letters, digits and "-", with spaces between, or * for all`, namespace)
		}
	}
	all := slices.Concat(d.Selection.Namespaces, l.args)
	slices.Sort(all)
	d.Selection.Namespaces = slices.Compact(all)
	return nil
}

func (d *clusterDraft) setHealth(l *line) (err error) {
	d.healthSet = true
	if len(l.args) == 1 && strings.EqualFold(l.args[0], "off") {
		return nil
	}
	d.Health = Health{Interval: defaultHealthInterval, Rate: defaultHealthRate}
	if len(l.args) > 0 {
		d.Health.Interval, err = parseAtLeast(l.args[0], minHealthInterval)
	}
	if len(l.args) > 1 && err == nil {
		d.Health.Rate, err = parseCount(l.args[1], maxHealthRate)
	}
	return err
}

// parseWhere reads the name of a cluster or a locality.
func parseWhere(text string) (string, error) {
	name, err := parseLabel(text)
	if err == nil && (names.IsKeyword(name) || name == view.Home) {
		return "", fmt.Errorf("the name %q is reserved: expected none of home, service, job, alloc and addr", name)
	}
	return name, err
}

func (d *draft) addCluster(l *line) error {
	name, err := parseWhere(l.args[0])
	if err != nil {
		return err
	}
	if slices.ContainsFunc(d.others, func(other *clusterDraft) bool { return other.Name == name }) {
		return fmt.Errorf("there is already a cluster %q: expected each name once", name)
	}
	other := &clusterDraft{Cluster: Cluster{Name: name}, root: d.home.root}
	if err := clusterOptions.read(other, l.block); err != nil {
		return placedError{err}
	}
	d.others = append(d.others, other)
	return nil
}

func (d *draft) finishClusters() error {
	if err := d.home.readEnvironment(); err != nil {
		return err
	}
	for _, cluster := range append([]*clusterDraft{&d.home}, d.others...) {
		if len(cluster.Connection.Addresses) == 0 {
			cluster.borrow(&d.home)
		}
		cluster.inherit(&d.home)
		if slices.Contains(cluster.Selection.Namespaces, nomadapi.AllNamespaces) {
			cluster.Selection.Namespaces = nil
		}
		cluster.Selection.Nodes = d.NodeNames
		d.Clusters = append(d.Clusters, cluster.Cluster)
		d.PerCluster = append(d.PerCluster, view.ClusterOptions{Name: cluster.Name, Selection: cluster.Selection, MaxStale: cluster.maxStale})
	}
	return nil
}

// inherit keeps a cluster from serving what the stanza leaves out: failing instances, hidden ones, or old data.
func (d *clusterDraft) inherit(home *clusterDraft) {
	if !d.healthSet {
		d.Health = home.Health
	}
	if !d.filterSet {
		d.Selection.Filter = home.Selection.Filter
	}
	if d.Selection.Namespaces == nil {
		d.Selection.Namespaces = home.Selection.Namespaces
	}
	d.maxStale = cmp.Or(d.maxStale, home.maxStale)
}

// borrow makes a cluster use the home connection, but for what it sets itself.
func (d *clusterDraft) borrow(home *clusterDraft) {
	own := d.Connection
	d.Connection, d.Selection.TaskNamespace = home.Connection, home.Selection.TaskNamespace
	if own.Region != "" {
		d.Connection.Region = own.Region
	}
	if own.Token != "" || own.TokenFile != "" {
		d.Connection.Token, d.Connection.TokenFile = own.Token, own.TokenFile
	}
	if d.tlsSet {
		d.Connection.TLS = own.TLS
		d.Connection.TLS.ServerName = home.Connection.TLS.ServerName
	}
	if own.TLS.ServerName != "" {
		d.Connection.TLS.ServerName = own.TLS.ServerName
	}
}
