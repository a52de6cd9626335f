// Package jobconfig turns the variables of deploy/system.nomad.hcl into a Corefile.
package jobconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/textfile"
)

// maxFile is what Nomad takes for a whole job by default.
const maxFile = 1 << 20

// Variables are those of the job that concern the program. One whose value in the
// job is null stays nil here, if it is a list, a map or a pointer.
type Variables struct {
	// Bind comes from the environment, since Nomad fills in a node's addresses only there.
	Bind []string `json:"-"`
	// BindIfFree is the part of its default that gives way to a resolver of the node's.
	BindIfFree string `json:"-"`

	Driver string   `json:"driver"`
	Port   uint16   `json:"port"`
	Allow  []string `json:"allow"`

	Upstreams []string            `json:"upstreams"`
	Forward   map[string][]string `json:"forward"`
	Hosts     map[string]string   `json:"hosts"`

	Health       bool                `json:"health"`
	Agent        string              `json:"agent"`
	AgentOptions []string            `json:"agent_options"`
	ConsulDomain string              `json:"consul_domain"`
	ConsulAgent  string              `json:"consul_agent"`
	Virtual      *bool               `json:"virtual"`
	VirtualRange string              `json:"virtual_range"`
	Publish      map[string][]string `json:"publish"`
	Options      []string            `json:"options"`

	Capture       *bool  `json:"capture"`
	HostNamespace string `json:"host_namespace"`
	// captured are the resolvers to capture, once the defaults are applied.
	captured []string
	// stub is systemd-resolved's address, if that has several resolvers to choose from and some are captured.
	stub netip.Addr
	// followsNode is set if Upstreams was null, and so is what the node uses now.
	followsNode bool

	LogQueries bool   `json:"log_queries"`
	Blocks     string `json:"corefile"`
}

// Read returns the variables in the file that the job has rendered.
func Read(path string) (*Variables, error) {
	text, err := textfile.Read(path, maxFile)
	if err != nil {
		return nil, err
	}
	v := &Variables{Upstreams: []string{}} // Only null means the node's own.
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(v); err != nil {
		return nil, fmt.Errorf("%s: %w: expected the job file of this program's release", path, err)
	}
	v.Blocks = strings.TrimPrefix(v.Blocks, "\ufeff") // It may come from a file.
	v.BindIfFree = os.Getenv("BIND_IF_FREE")
	// Without one, CoreDNS would listen on every address.
	if v.Bind = strings.Fields(os.Getenv("BIND")); len(v.Bind) == 0 {
		return nil, errors.New("bind gives no address on this node")
	}
	return v, nil
}
