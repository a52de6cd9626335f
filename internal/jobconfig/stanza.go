package jobconfig

import (
	"net/netip"
	"slices"
	"strings"
)

// variable is the job's own Nomad variable, which its identity may read without a policy.
const variable = "nomad/jobs/coredns"

// writeStanza writes the inside of the plugin's block. Secrets go only to the
// task's secrets folder, the one place that Nomad's file API does not show.
func (v *Variables) writeStanza(t *text, given options) {
	// unlessGiven writes a line that the same option in the variable options replaces.
	unlessGiven := func(option string, args ...string) {
		if !given.has(option) {
			t.verbatim(words(append([]string{option}, args...)))
		}
	}
	unlessGiven("allow", v.Allow...)
	unlessGiven("address", "unix://{$NOMAD_SECRETS_DIR}/api.sock")
	if !given.has("token") {
		unlessGiven("token_file", "{$NOMAD_SECRETS_DIR}/nomad_token")
	}
	unlessGiven("state", "{$NOMAD_ALLOC_DIR}/data/nomad.state")
	unlessGiven("locality near", "node={$NODE_ID}", "{$NOMAD_DC}", "home")
	unlessGiven("status_page", "{$NOMAD_ADDR_status}")
	// The commands ask on loopback, whatever else is given.
	t.verbatim("status_page 127.0.0.1:{$NOMAD_PORT_status}")
	if !given.explainsToAll() {
		t.verbatim("explain 127.0.0.0/8 ::1/128")
	}
	if v.Health {
		unlessGiven("health")
	}
	if len(v.Upstreams) > 0 {
		unlessGiven("resolvers", v.hostnameResolvers()...)
	}
	if v.ConsulDomain != "" && !slices.Contains(given.consulZones(), v.consulZone()) {
		t.linef("consul_zone %s *", v.consulZone())
	}
	if v.ConsulAgent != "" {
		t.linef("fallthrough %s", v.consulZone())
	}
	if v.Virtual != nil && *v.Virtual {
		t.linef("virtual %s", v.VirtualRange)
	}
	if len(v.captured) > 0 {
		unlessGiven("capture", v.captured...)
		unlessGiven("short_names", v.HostNamespace)
	}

	t.verbatim("node_names")
	t.block("peers coredns-peer", func() {
		t.verbatim("listen {$NOMAD_ADDR_peer}", "key_variable "+variable+"/peers", "key_file {$NOMAD_SECRETS_DIR}/peers.key")
	})
	if v.Agent == "" {
		t.verbatim("local_node {$NODE_ID}")
	} else {
		t.linef("secrets %s agent_token", variable)
		t.block("local_node {$NODE_ID}", func() {
			t.verbatim("address "+v.Agent, "token_file {$NOMAD_SECRETS_DIR}/agent_token")
			t.verbatim(v.AgentOptions...)
		})
	}
	for _, zone := range sortedKeys(v.Publish) {
		item := "publish_key_" + strings.ToLower(strings.TrimSuffix(zone, "."))
		t.linef("secrets %s %s|publish_key", variable, item)
		t.block("publish "+zone, func() {
			t.verbatim("key {$NOMAD_SECRETS_DIR}/" + item)
			t.verbatim(v.Publish[zone]...)
		})
	}
	t.verbatim(v.Options...)
}

// hostnameResolvers returns who resolves the hostnames that services register. If some
// zones do not go to the upstreams, only this server or systemd-resolved knows where to ask.
func (v *Variables) hostnameResolvers() []string {
	if len(v.Forward) > 0 || v.Blocks != "" {
		for _, own := range v.listeners() {
			if v.allows(own.Addr()) {
				return []string{own.String()}
			}
		}
	}
	if v.stub.IsValid() {
		return []string{v.stub.String()}
	}
	return v.Upstreams
}

func (v *Variables) allows(client netip.Addr) bool {
	return slices.ContainsFunc(v.Allow, func(allowed string) bool {
		network, _ := netip.ParsePrefix(allowed)
		return network.Contains(client) || allowed == client.String()
	})
}
