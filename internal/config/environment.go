package config

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
)

const defaultAddress = "http://127.0.0.1:4646"

// env ignores the white space that a file of variables with CRLF line ends leaves.
func env(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// readEnvironment fills what the Corefile left open from the variables that Nomad's
// own client reads, and from those that Nomad gives a task.
func (d *clusterDraft) readEnvironment() error {
	connection, secrets := &d.Connection, env("NOMAD_SECRETS_DIR")
	if secrets != "" {
		d.Selection.TaskNamespace, connection.TaskRegion = env("NOMAD_NAMESPACE"), env("NOMAD_REGION")
	}
	connection.Region = cmp.Or(connection.Region, env("NOMAD_REGION"))
	connection.BasicAuth = env("NOMAD_HTTP_AUTH")

	if len(connection.Addresses) == 0 {
		source, address := "NOMAD_ADDR", cmp.Or(env("NOMAD_ADDR"), defaultAddress)
		if env("NOMAD_ADDR") == "" && secrets != "" {
			source, address = "the Task API socket", "unix://"+filepath.Join(secrets, "api.sock")
		}
		if err := nomadapi.CheckAddress(address); err != nil {
			return fmt.Errorf("%s: %w", source, err)
		}
		connection.Addresses = []string{address}
	}

	if connection.Token == "" && connection.TokenFile == "" {
		connection.Token = env("NOMAD_TOKEN")
		if err := nomadapi.CheckToken(connection.Token); err != nil {
			return fmt.Errorf("NOMAD_TOKEN: %w", err)
		}
		// A task with identity { file = true } needs no further setting.
		if identity := filepath.Join(secrets, "nomad_token"); connection.Token == "" && secrets != "" {
			if _, err := nomadapi.ReadTokenFile(identity); err == nil {
				connection.TokenFile = identity
			}
		}
	}
	return d.readTLSEnvironment()
}

func (d *clusterDraft) readTLSEnvironment() error {
	settings := &d.Connection.TLS
	settings.ServerName = cmp.Or(settings.ServerName, env("NOMAD_TLS_SERVER_NAME"))
	if d.tlsSet {
		return nil
	}
	settings.Cert, settings.Key = env("NOMAD_CLIENT_CERT"), env("NOMAD_CLIENT_KEY")
	settings.CA, settings.CADir = env("NOMAD_CACERT"), env("NOMAD_CAPATH")
	if text := env("NOMAD_SKIP_VERIFY"); text != "" {
		var err error
		if settings.SkipVerify, err = strconv.ParseBool(text); err != nil {
			return fmt.Errorf("NOMAD_SKIP_VERIFY: got %q, expected true or false", text)
		}
	}
	if err := settings.Check(); err != nil {
		return fmt.Errorf("NOMAD_CACERT, NOMAD_CAPATH, NOMAD_CLIENT_CERT or NOMAD_CLIENT_KEY: %w", err)
	}
	return nil
}
