package config

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/publish/providers"
)

const publishText = "publish Example.com. {\nowner East\nrfc2136 ns.example.com\nkey /missing/key\nallow Shop shop *.SHOP\nallow * demo-*\nadopt @ WWW\nexclude 10.1.2.3/8\n}\n"

func TestPublish(t *testing.T) {
	parsed := mustParse(t, "nomad {\n"+publishText+strings.ReplaceAll(publishText, "Example.com", "example.org")+"}")
	expectEqual(t, "the first block", parsed.Publish[0], Publish{
		Settings: publish.Settings{
			Zone: "example.com.", OtherZones: []string{"example.org."}, Owner: "east", TTL: 30, Heartbeat: time.Minute, Expire: 10 * time.Minute,
			Adopt: []string{"@", "www"}, Exclude: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
			Allow: []publish.Rule{{Namespace: "shop", Pattern: "shop"}, {Namespace: "shop", Pattern: "*.shop"}, {Namespace: "*", Pattern: "demo-*"}},
		},
		Provider: providers.Config{Kind: "rfc2136", Target: "ns.example.com:53", KeyFile: "/missing/key"},
	})
}

func TestPublishMistakesAreNamed(t *testing.T) {
	const pastedKey = "c2VjcmV0IG9mIHRoZSB0ZXN0IQ=="
	for _, row := range []struct{ from, to, want string }{
		{"Example.com.", ".", "expected a zone"},
		{"owner East", "", `no "owner NAME"`},
		{"owner East", "owner a.b", ":3 - owner: "},
		{"rfc2136 ns.example.com", "", "names no provider"},
		{"ns.example.com", "dns://192.0.2.1", "expected a host"},
		{"ns.example.com", "[::1]:0", "expected a host"},
		{"key /missing/key", "", `no "key FILE"`},
		{"/missing/key", pastedKey, "looks like a secret"},
		{"allow Shop shop *.SHOP\nallow * demo-*", "", "nothing could be published"},
		{"*.SHOP", "www.example.com", "without the zone"},
		{"*.SHOP", "[a-z]", "relative to the zone"},
		{"WWW", "example.com", "without the zone"},
		{"10.1.2.3/8", "private", "expected networks"},
		{"allow *", "allow a*", "expected a namespace or *"},
		{"owner East", "owner east\nheartbeat 5m", "at least 5 heartbeats (25m0s)"},
		{"owner East", "owner east\nheartbeat 2h", "at most 1h"},
		{"}\n", "}\n" + publishText, "already has a block"},
	} {
		_, err := parse("nomad {\n" + strings.Replace(publishText, row.from, row.to, 1) + "}")
		if err == nil || !strings.Contains(err.Error(), row.want) || strings.Contains(err.Error(), pastedKey) {
			t.Errorf("%q: got %v, want %q", row.to, err, row.want)
		}
	}
}

func TestHostedProviders(t *testing.T) {
	const peers, id, token = "peers dns {\nlisten 127.0.0.1:1\nkey_variable k\n}\n", "0123456789abcdef0123456789abcdef", "Token_for-tests0123456789012345678901234"
	stanza := func(options, lines string) string {
		return "nomad {\npublish example.com {\nowner east\nallow * *\n" + lines + "\n}\n" + options + "}"
	}
	route53 := mustParse(t, stanza(peers, "route53 /hostedzone/Z123")).Publish[0]
	expectEqual(t, "Route 53", route53.Provider, providers.Config{Kind: "route53", Target: "Z123"})
	expectEqual(t, "its TTL", route53.TTL, 30)
	expectEqual(t, "Cloudflare's TTL", mustParse(t, stanza(peers, "cloudflare "+strings.ToUpper(id)+"\nkey /k")).Publish[0].TTL, 60)

	for text, want := range map[string]string{
		stanza("", "route53 Z123"):                       `expected "peers" too`,
		stanza(peers, "route53 example.com"):             "expected the ID of a hosted zone",
		stanza(peers, "route53 Z123\nheartbeat 5s"):      "at least 30s",
		stanza(peers, "route53 Z123\nrfc2136 192.0.2.1"): "expected one provider",
		stanza(peers, "cloudflare "+id):                  "holds an API token",
		stanza(peers, "cloudflare "+token+"\nkey /k"):    "32 hexadecimal digits",
		stanza(peers, "cloudflare "+id+"\nkey "+token):   "looks like a secret",
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), token) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestSecretReplacesNoOtherFile(t *testing.T) {
	t.Setenv("NOMAD_SECRETS_DIR", "/secrets")
	for _, item := range []string{"api.sock", "peers.key", "nomad_token", "nomad_aws.jwt", "..", "../x", "|x", "a a|b"} {
		if _, err := parse("nomad {\naddress http://127.0.0.1:1\nsecrets nomad/jobs/coredns " + item + "\n}"); err == nil || !strings.Contains(err.Error(), "that no other secret has") {
			t.Errorf("%s: got %v", item, err)
		}
	}
}
