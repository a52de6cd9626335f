package nomadapi

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"sync/atomic"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/textfile"
)

// LocalAgent reads checks from the agent of the node that we run on, which needs
// no server for its own allocations.
type LocalAgent struct {
	// tokenFile may be written after we start, by a task that does need the servers.
	// Until then the connection's own token is used.
	tokenFile     string
	written       atomic.Bool
	before, after *Client
}

// NewLocalAgent returns a client for the agent. The token file may be "".
func NewLocalAgent(connection Connection, tokenFile string, options Options) (*LocalAgent, error) {
	before, err := New(connection, options)
	if err != nil {
		return nil, err
	}
	connection.TokenFile = tokenFile
	after, err := New(connection, options)
	return &LocalAgent{tokenFile: tokenFile, before: before, after: after}, err
}

// IsUnwritten reports whether a token file is missing or blank.
func IsUnwritten(tokenFile string) bool {
	text, err := textfile.Read(tokenFile, maxTokenFile)
	return errors.Is(err, fs.ErrNotExist) || err == nil && strings.TrimSpace(string(text)) == ""
}

// Checks is Client.Checks.
func (a *LocalAgent) Checks(ctx context.Context, namespace, alloc string) ([]registry.Check, error) {
	if !a.written.Load() && (a.tokenFile == "" || IsUnwritten(a.tokenFile)) {
		return a.before.Checks(ctx, namespace, alloc)
	}
	a.written.Store(true)
	return a.after.Checks(ctx, namespace, alloc)
}

// Close is Client.Close.
func (a *LocalAgent) Close() {
	a.before.Close()
	a.after.Close()
}
