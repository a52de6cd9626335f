package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
)

// LocalNode is the node of the home cluster that this copy runs on.
type LocalNode struct {
	// ID is in lower case, or empty without the local_node option.
	ID string
	// Agent has no address unless the node's checks are to be read from its own agent.
	Agent nomadapi.Connection
	// TokenFile replaces the token of Agent once it has been written.
	TokenFile string
}

var nodeID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

var localNodeOption = option[stanza]{
	usage: "ID [{ ... }]", minArgs: 1, maxArgs: 1, optionalBlock: true, apply: (*stanza).setLocalNode,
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

func (s *stanza) setLocalNode(l *line) error {
	// A name or a short ID would match no registration, and make this node look like another.
	s.LocalNode.ID = strings.ToLower(strings.TrimSpace(l.args[0]))
	if !nodeID.MatchString(s.LocalNode.ID) {
		return fmt.Errorf("got %.80q, expected the node's whole ID, as in ${node.unique.id} or `nomad node status -self -verbose`", l.args[0])
	}
	if len(l.block) == 0 {
		return nil
	}
	s.localAgent = &clusterDraft{root: s.home.root}
	if err := localAgentOptions.read(s.localAgent, l.block); err != nil {
		return placedError{err}
	}
	if len(s.localAgent.Connection.Addresses) == 0 {
		return errors.New("the block has no address: expected the URL of the node's agent, or no block")
	}
	return nil
}

// finishLocalNode gives the agent the home cluster's token, and its TLS but for what the block sets.
func (s *stanza) finishLocalNode() {
	if s.localAgent == nil {
		return
	}
	addresses := s.localAgent.Connection.Addresses
	s.LocalNode.TokenFile, s.localAgent.Connection.TokenFile = s.localAgent.Connection.TokenFile, ""
	s.localAgent.borrow(&s.home)
	s.LocalNode.Agent = s.localAgent.Connection
	s.LocalNode.Agent.Addresses = addresses
	s.LocalNode.Agent.BasicAuth = "" // It is for a proxy in front of the other addresses.
}
