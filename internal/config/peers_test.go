package config

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const peerSecret = "0123456789abcdef0123456789abcdef"

func writeKeys(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "keys")
	err := os.WriteFile(path, []byte(text), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func TestPeers(t *testing.T) {
	t.Setenv("NOMAD_NAMESPACE", "infra")
	keys, unwritten := writeKeys(t, peerSecret), filepath.Join(t.TempDir(), "copy")
	for text, want := range map[string]Peers{
		"dns {\nkey_file " + keys + "\n}": {Service: registry.Key{Namespace: "infra", Service: "dns"}, KeyFile: keys},
		"DNS Prod {\r\n\tLISTEN [::ffff:192.0.2.1]:53\r\n\tkey_variable a/b\r\n\tkey_file " + unwritten + "\r\n\thubs 5\r\n}": {
			Service: registry.Key{Namespace: "Prod", Service: "DNS"}, Listen: netip.MustParseAddrPort("192.0.2.1:53"),
			KeyFile: unwritten, KeyVariable: "a/b", Hubs: 5,
		},
	} {
		expectEqual(t, text, mustParse(t, "nomad {\npeers "+text+"\n}").Peers, want)
	}
}

func TestPeersMistakesAreNamed(t *testing.T) {
	block := func(lines string) string { return "dns {\n" + lines + "\n}" }
	for text, want := range map[string]string{
		"dns":                                    "wrong arguments for peers",
		"a/b {\n}":                               "expected a name of letters",
		"dns * {\n}":                             "the one that the peers register in",
		block("listen 192.0.2.1:53"):             "expected key_file or key_variable",
		block("listen 0.0.0.0:53"):               "that this server is registered at",
		block("listen :53"):                      "that this server is registered at",
		block("listen 192.0.2.1:0"):              "that this server is registered at",
		block("hubs 0"):                          "from 1 to 100",
		block("key_variable ../acl/token/self"):  "the path of a Nomad variable",
		block("key_file " + peerSecret):          "there is no such file",
		block("key_file " + writeKeys(t, "abc")): "line 1 has 3 characters",
		block("key_file /dev/null"):              "regular file",
		block("key_variable a\nkey_file /no/f"):  "a folder that exists",
	} {
		_, err := parse("nomad {\npeers " + text + "\n}")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), peerSecret) {
			t.Errorf("peers %q: got %v, want an error with %q", text, err, want)
		}
	}
}
