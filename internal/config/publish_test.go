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
