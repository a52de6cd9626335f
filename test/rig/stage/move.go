package stage

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// serverName replaces every name that a certificate is expected to have.
const serverName = "server.global.nomad"

// selfContained are the plugins that name no address and no file. One that is
// neither here nor in mover.directive is refused, so nothing leaves loopback unseen.
var selfContained = strings.Fields(`acl any bufsize cache cancel chaos debug dns64 erratic errors header
	loadbalance local log loop metadata minimal multisocket nsid reload rewrite shed template timeouts tsig view whoami`)

// mover fits one Corefile to the stage.
type mover struct {
	*Stage
	t      rig.T
	server *Server
	// ports maps the ports that the Corefile names, so that those it shares stay shared.
	ports    map[string]int
	snippets []string
}

func (m *mover) port(original string) int {
	if m.ports[original] == 0 {
		m.ports[original] = rig.Port(m.t)
	}
	return m.ports[original]
}

var keyPattern = regexp.MustCompile(`^(\w+://)?(.*?)(?::(\d+))?(,?)$`)

// block is what a stanza needs to know of its server block.
type block struct {
	zones []string
	// addr is where it serves plain DNS, if it does.
	addr    string
	guarded bool
}

func (m *mover) serverBlock(s *statement) {
	around := block{guarded: has(s.block, "acl", "view", "tsig", "rewrite")}
	if snippet, ok := strings.CutPrefix(s.name(), "("); ok {
		m.snippets = append(m.snippets, strings.TrimSuffix(snippet, ")"))
	} else {
		for _, key := range s.words {
			parts := keyPattern.FindStringSubmatch(key.text)
			scheme, zone := cmp.Or(parts[1], "dns://"), parts[2]
			port := m.port(scheme + cmp.Or(parts[3], "53"))
			key.text = fmt.Sprintf("%s%s:%d%s", parts[1], zone, port, parts[4])
			if scheme == "dns://" {
				around.zones, around.addr = append(around.zones, zone), cmp.Or(around.addr, rig.Loopback(port))
			}
		}
		if m.server.Addr == "" {
			m.server.DNS = rig.DNSAt(around.addr)
		}
		s.add("bind 127.0.0.1")
	}
	for _, directive := range s.block {
		m.directive(directive, around)
	}
}

func (m *mover) directive(s *statement, around block) {
	switch name, args := s.name(), s.args(); name {
	case "nomad":
		m.stanza(s, around)
	case "bind":
		s.remove()
	case "health", "pprof", "prometheus", "ready":
		address := rig.Loopback(m.port(name))
		if len(args) == 0 {
			s.last().text += " " + address
		}
		setAll(args, address)
	case "forward":
		setAll(args[min(1, len(args)):], m.upstream)
		m.options(s.block)
	case "transfer":
		m.options(s.block)
	case "tls":
		m.tlsFiles(args)
	case "root":
		setAll(args, m.server.Dir)
	case "file":
		m.provide(args, "@ 60 SOA ns hostmaster 1 60 60 60 60\n@ 60 NS ns\nns 60 A 127.0.0.1\n")
	case "hosts":
		if len(args) == 0 {
			s.last().text += " " + rig.WriteFile(m.t, m.server.Dir, "hosts", "")
		}
		m.provide(args, "")
	case "import":
		if len(args) == 0 || !slices.Contains(m.snippets, args[0].text) {
			m.t.Fatalf("the stage can import only a snippet that is defined above")
		}
	default:
		if !slices.Contains(selfContained, name) {
			m.t.Fatalf("the stage does not know which addresses and files %q uses: add it to test/rig/stage/move.go", name)
		}
	}
}

func (m *mover) stanza(s *statement, around block) {
	zones := around.zones
	if len(s.args()) > 0 {
		zones = nil
		for _, arg := range s.args() {
			zones = append(zones, arg.text)
		}
	}
	stanza := Stanza{
		DNS: rig.DNSAt(around.addr), Guarded: around.guarded,
		Narrowed: has(s.block, "namespaces", "filter", "default_namespace", "default_locality"),
	}
	for _, name := range zones {
		if name == "." && len(s.args()) == 0 {
			name = "nomad"
		}
		if zone, ok := forwardZone(name); ok {
			stanza.Zones = append(stanza.Zones, zone)
		}
	}
	if around.addr != "" {
		m.server.Stanzas = append(m.server.Stanzas, stanza)
	}

	m.options(s.block)
	if !has(s.block, "resolvers") {
		s.add("resolvers " + m.upstream) // or else the plugin reads the machine's own
	}
}

// options fits the lines inside nomad, forward and transfer.
func (m *mover) options(lines []*statement) {
	for _, s := range lines {
		switch args := s.args(); s.name() {
		case "address":
			for _, arg := range args {
				scheme, _, _ := strings.Cut(strings.Trim(arg.text, `"`), ":")
				arg.text = cmp.Or(m.urls[scheme], "unknown-scheme://127.0.0.1")
			}
		case "resolvers", "resolver":
			setAll(args, m.upstream)
		case "to":
			setAll(slices.DeleteFunc(slices.Clone(args), func(w *word) bool { return w.text == "*" }), m.upstream)
		case "source", "source_address":
			setAll(args, "127.0.0.1")
		case "token_file":
			m.provide(args, "00000000-0000-0000-0000-000000000000\n")
		case "state":
			for _, arg := range args {
				arg.text = filepath.Join(m.server.Dir, filepath.Base(strings.Trim(arg.text, `"`)))
			}
		case "tls":
			m.tlsFiles(args)
		case "tls_servername":
			setAll(args, serverName)
		case "publish":
			m.publish(s)
		case "cluster":
			m.options(s.block)
		}
	}
}

// tlsFiles fills in [CERT KEY] [CA].
func (m *mover) tlsFiles(args []*word) {
	if len(args) >= 2 {
		args[0].text, args[1].text, args = m.cert.CertFile, m.cert.KeyFile, args[2:]
	}
	setAll(args, m.ca.File)
}

// provide writes the file that the first argument names.
func (m *mover) provide(args []*word, content string) {
	if len(args) > 0 {
		args[0].text = rig.WriteFile(m.t, m.server.Dir, filepath.Base(strings.Trim(args[0].text, `"`)), content)
	}
}

func setAll(words []*word, text string) {
	for _, w := range words {
		w.text = text
	}
}
