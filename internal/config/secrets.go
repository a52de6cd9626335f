package config

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
)

// Secret is an item of a Nomad variable, and the file that is kept equal to it.
type Secret struct {
	Namespace, Variable, Item string
	File                      string
	// Task reads it, whoever else the stanza talks to: a task's identity may read its job's variables.
	Task nomadapi.Connection
}

var secretsOption = option[draft]{usage: "VARIABLE ITEM...", minArgs: 2, maxArgs: unlimited, repeats: true, apply: (*draft).addSecrets}

// itemName has no dot, so that no item can replace the task's socket or the peers' key file.
var itemName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,200}$`)

func (d *draft) addSecrets(l *line) error {
	const identityFile = "nomad_token"
	folder := env("NOMAD_SECRETS_DIR")
	if folder == "" {
		return errors.New("NOMAD_SECRETS_DIR is not set: expected to run in a Nomad task")
	}
	if !variablePath.MatchString(l.args[0]) || len(l.args[0]) > maxVariablePath {
		return errors.New("expected the path of a Nomad variable, such as nomad/jobs/coredns")
	}
	for _, item := range l.args[1:] {
		taken := item == identityFile || slices.ContainsFunc(d.Secrets, func(other Secret) bool { return other.Item == item })
		if taken || !itemName.MatchString(item) {
			return fmt.Errorf(`got the item %s, expected a name of letters, digits, "-" and "_" that no other secret has`, quoteKeyword(item))
		}
		d.Secrets = append(d.Secrets, Secret{
			Namespace: cmp.Or(env("NOMAD_NAMESPACE"), "default"), Variable: l.args[0], Item: item, File: filepath.Join(folder, item),
			Task: nomadapi.Connection{Addresses: []string{"unix://" + filepath.Join(folder, "api.sock")}, TokenFile: filepath.Join(folder, identityFile)},
		})
	}
	return nil
}
