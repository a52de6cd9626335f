package config

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
)

// Secret is an item of a Nomad variable, and the file that is kept equal to it.
type Secret struct {
	Namespace, Variable, Item, Fallback string
	File                                string
	// Task reads it, whoever else the stanza talks to: a task's identity may read its job's variables.
	Task nomadapi.Connection
}

var secretsOption = option[draft]{usage: "VARIABLE ITEM[|FALLBACK]...", minArgs: 2, maxArgs: unlimited, repeats: true, apply: (*draft).addSecrets}

var (
	itemName = regexp.MustCompile(`^\w[\w.-]{0,199}$`)
	// takenFile matches the task's socket and identities, and the peers' key file.
	takenFile = regexp.MustCompile(`^(api\.sock|nomad_token|nomad_.*\.jwt|peers\.key.*)$`)
)

func (d *draft) addSecrets(l *line) error {
	const identityFile = "nomad_token"
	folder := env("NOMAD_SECRETS_DIR")
	if folder == "" {
		return errors.New("NOMAD_SECRETS_DIR is not set: expected to run in a Nomad task")
	}
	if !variablePath.MatchString(l.args[0]) || len(l.args[0]) > maxVariablePath {
		return errors.New("expected the path of a Nomad variable, such as nomad/jobs/coredns")
	}
	for _, arg := range l.args[1:] {
		item, fallback, _ := strings.Cut(arg, "|")
		taken := takenFile.MatchString(item) || slices.ContainsFunc(d.Secrets, func(other Secret) bool { return other.Item == item })
		if taken || !itemName.MatchString(item) {
			return fmt.Errorf(`got the item %s, expected a name of letters, digits, "-", "_" and "." that no other secret has`, quoteKeyword(item))
		}
		d.Secrets = append(d.Secrets, Secret{
			Namespace: cmp.Or(env("NOMAD_NAMESPACE"), "default"), Variable: l.args[0], Item: item, Fallback: fallback, File: filepath.Join(folder, item),
			Task: nomadapi.Connection{Addresses: []string{"unix://" + filepath.Join(folder, "api.sock")}, TokenFile: filepath.Join(folder, identityFile)},
		})
	}
	return nil
}
