package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
)

// LocalNode is the node of the home cluster that this server runs on.
type LocalNode struct {
	// ID is in lower case, or empty without the local_node option.
	ID string
	// Agent has no address unless the node's checks are to be read from its own agent.
	Agent nomadapi.Connection
	// TokenFile replaces the token of Agent once it has been written.
	TokenFile string
}

var nodeID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

var localNodeOption = option[draft]{
	usage: "ID [{ ... }]", minArgs: 1, maxArgs: 1, optionalBlock: true, apply: (*draft).setLocalNode,
}

var localAgentOptions = options[clusterDraft]{
	// One address: any other agent would ask the servers.
	"address":        {usage: "URL", minArgs: 1, maxArgs: 1, apply: (*clusterDraft).addAddresses},
	"token_file":     {usage: "FILE", minArgs: 1, maxArgs: 1, apply: (*clusterDraft).setLateTokenFile},
	"tls":            clusterOptions["tls"],
	"tls_servername": clusterOptions["tls_servername"],
}

// setLateTokenFile accepts a file that has yet to be written.
func (d *clusterDraft) setLateTokenFile(l *line) error {
	if l.args[0] == "" || looksLikeToken.MatchString(l.args[0]) || !nomadapi.IsUnwritten(d.path(l.args[0])) {
		return d.setTokenFile(l)
	}
	d.Connection.TokenFile = d.path(l.args[0])
	return nil
}

func (d *draft) setLocalNode(l *line) error {
	// A name or a short ID would match no registration, and make this node look like another.
	d.LocalNode.ID = strings.ToLower(strings.TrimSpace(l.args[0]))
	if !nodeID.MatchString(d.LocalNode.ID) {
		return fmt.Errorf("got %.80q, expected the node's whole ID, as in ${node.unique.id} or `nomad node status -self -verbose`", l.args[0])
	}
	if len(l.block) == 0 {
		return nil
	}
	d.localAgent = &clusterDraft{root: d.home.root}
	if err := localAgentOptions.read(d.localAgent, l.block); err != nil {
		return placedError{err}
	}
	if len(d.localAgent.Connection.Addresses) == 0 {
		return errors.New("the block has no address: expected the URL of the node's agent, or no block")
	}
	return nil
}

// finishLocalNode gives the agent the home cluster's token, and its TLS but for what the block sets.
func (d *draft) finishLocalNode() {
	if d.localAgent == nil {
		return
	}
	addresses := d.localAgent.Connection.Addresses
	d.LocalNode.TokenFile, d.localAgent.Connection.TokenFile = d.localAgent.Connection.TokenFile, ""
	d.localAgent.borrow(&d.home)
	d.LocalNode.Agent = d.localAgent.Connection
	d.LocalNode.Agent.Addresses = addresses
	d.LocalNode.Agent.BasicAuth = "" // It is for a proxy in front of the other addresses.
}
