package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
)

const someNode = "0a1b2c3d-0000-4000-8000-00000000000f"

func TestLocalNode(t *testing.T) {
	tokenFile := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(tokenFile, []byte("local\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("NOMAD_HTTP_AUTH", "proxy:password")
	agent := nomadapi.Connection{Addresses: []string{"http://127.0.0.2:4646"}, Token: secret}
	block := someNode + " {\r\n\tADDRESS http://127.0.0.2:4646\r\n"
	for text, want := range map[string]LocalNode{
		strings.ToUpper(someNode):                       {ID: someNode},
		someNode + " {\n}":                              {ID: someNode},
		block + "}":                                     {ID: someNode, Agent: agent},
		block + "token_file " + tokenFile + "\n}":       {ID: someNode, Agent: agent, TokenFile: tokenFile},
		block + "token_file " + tokenFile + ".later\n}": {ID: someNode, Agent: agent, TokenFile: tokenFile + ".later"},
	} {
		parsed := mustParse(t, "nomad {\nlocal_node "+text+"\ntoken "+secret+"\n}")
		expectEqual(t, text, parsed.LocalNode, want)
	}
}

func TestLocalNodeMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"":   "wrong arguments for local_node",
		`""`: "the node's whole ID",
		someNode + " {\ntoken_file " + secret + "\n}": "looks like a token",
		someNode + " {\ntoken_file \"\"\n}":           "token_file: ",
		"worker-1":                                    "the node's whole ID",
		someNode[:8]:                                  "the node's whole ID",
		someNode + " {\ntls\n}":                       "has no address",
		someNode + " {\naddress \"\"\n}":              "expected http://",
		someNode + " {\nregion eu\n}":                 `:3 - unknown option "region"`,
		someNode + "\nlocal_node " + someNode:         "already set",
	} {
		if _, err := parse("nomad {\nlocal_node " + text + "\n}"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("local_node %q: got %v, want an error with %q", text, err, want)
		}
	}
}
