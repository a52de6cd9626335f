package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coredns/caddy"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

const secret = "5ec2e75e-0000-4000-8000-5ec2e75ec2e7"

func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "NOMAD_") {
			_ = os.Unsetenv(name)
		}
	}
	m.Run()
}

func parse(text string, blockKeys ...string) (*Config, error) {
	c := caddy.NewTestController("dns", text)
	c.ServerBlockKeys = blockKeys
	return Parse(c)
}

func mustParse(t *testing.T, text string, blockKeys ...string) *Config {
	t.Helper()
	parsed, err := parse(text, blockKeys...)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func expectEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func TestBareStanza(t *testing.T) {
	parsed := mustParse(t, "nomad", ".:53")
	expectEqual(t, "clusters", parsed.Clusters, []Cluster{{Name: view.Home, Connection: nomadapi.Connection{Addresses: []string{"http://127.0.0.1:4646"}}}})
	expectEqual(t, "TTLs", []uint32{parsed.TTL, parsed.NegativeTTL}, []uint32{5, 5})
	expectEqual(t, "start-up", parsed.StartupTimeout, 5*time.Second)
	expectEqual(t, "negative TTL under a lower ttl", mustParse(t, "nomad { ttl 2 }").NegativeTTL, 2)
}

func TestZones(t *testing.T) {
	for name, row := range map[string]struct{ text, keys, want string }{
		"root block":          {"nomad", ".:53", "nomad."},
		"the block's zones":   {"nomad", "dns://Service.Nomad:1053 example.org", "service.nomad. example.org."},
		"listed, repeated":    {"nomad A a. 10.0.0.0/8", ".", "a. 10.in-addr.arpa."},
		"consul in the block": {"nomad {\nconsul_zone consul\n}", "nomad consul", "nomad. consul."},
	} {
		expectEqual(t, name, mustParse(t, row.text, strings.Fields(row.keys)...).Zones.Names(), strings.Fields(row.want))
	}
}

func TestSavedDifferentlyReadsTheSame(t *testing.T) {
	const clean = "nomad {\n  ttl 60\n  namespaces a b\n  cluster eu {\n    region eu\n  }\n  locality near dc1 eu\n}\n"
	for name, text := range map[string]string{
		"CRLF":         strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":          "\ufeff" + clean,
		"tabs":         strings.ReplaceAll(clean, " ", "\t"),
		"no last line": strings.TrimSpace(clean),
		"letter case":  strings.NewReplacer("ttl 60", "TTL 1M", "cluster eu", "Cluster EU", "near dc1 eu", "Near DC1 Eu").Replace(clean),
		"one line":     strings.Replace(clean, "{\n    region eu\n  }", "{ region eu }", 1),
		"split list":   strings.Replace(clean, "a b", "b\nnamespaces a", 1),
	} {
		expectEqual(t, name, mustParse(t, text), mustParse(t, clean))
	}
}

func TestStockPluginsLeniencies(t *testing.T) {
	t.Setenv("NOMAD_TOKEN", secret)
	parsed := mustParse(t, "nomad service.nomad {\naddress http://a:1\naddress \"\" http://b:1\ntoken \"\"\nfilter \"\"\nttl 1\nttl 2\n}")
	expectEqual(t, "connection", parsed.Clusters[0].Connection, nomadapi.Connection{Addresses: []string{"http://a:1", "http://b:1"}, Token: secret})
	expectEqual(t, "TTL", parsed.TTL, 2)
}

func TestInsideATask(t *testing.T) {
	secrets, err := os.MkdirTemp("", "") // The test's own folder is too long for a socket.
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(secrets)
	identity := filepath.Join(secrets, "nomad_token")
	if err := os.WriteFile(identity, []byte(secret), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("NOMAD_SECRETS_DIR", secrets)
	t.Setenv("NOMAD_NAMESPACE", "infra")
	home := mustParse(t, "nomad").Clusters[0]
	expectEqual(t, "connection", home.Connection, nomadapi.Connection{Addresses: []string{"unix://" + secrets + "/api.sock"}, TokenFile: identity})
	if home.Selection.TaskNamespace != "infra" || home.Selection.Namespaces != nil {
		t.Errorf("NOMAD_NAMESPACE gave %+v", home.Selection)
	}
}

func TestOnlyClustersWithoutAnAddressShareCredentials(t *testing.T) {
	t.Setenv("NOMAD_TOKEN", secret+"\r")
	t.Setenv("NOMAD_HTTP_AUTH", "user:password")
	t.Setenv("NOMAD_REGION", "us")
	t.Setenv("NOMAD_SKIP_VERIFY", "true")
	clusters := mustParse(t, "nomad {\ncluster eu {\nregion eu\n}\ncluster lab {\naddress https://lab:4646\n}\naddress https://home:4646\n}").Clusters
	shared := nomadapi.Connection{
		Addresses: []string{"https://home:4646"}, Region: "eu", Token: secret, BasicAuth: "user:password", TLS: nomadapi.TLS{SkipVerify: true},
	}
	expectEqual(t, "region", clusters[1], Cluster{Name: "eu", Connection: shared})
	expectEqual(t, "separate", clusters[2], Cluster{Name: "lab", Connection: nomadapi.Connection{Addresses: []string{"https://lab:4646"}}})
}

func TestClustersTakeTheStanzasHealth(t *testing.T) {
	usual, quick := Health{5 * time.Second, 50}, Health{time.Second, 9}
	for _, test := range []struct {
		inStanza, inCluster string
		want                [2]Health
	}{
		{"", "", [2]Health{}},
		{"health", "", [2]Health{usual, usual}},
		{"health 1s 9", "address https://eu:4646", [2]Health{quick, quick}},
		{"health 1s 9", "health", [2]Health{quick, usual}},
		{"health", "health OFF", [2]Health{usual, {}}},
		{"health off", "health", [2]Health{{}, usual}},
	} {
		clusters := mustParse(t, "nomad {\ncluster eu {\n"+test.inCluster+"\n}\n"+test.inStanza+"\n}").Clusters
		expectEqual(t, test.inStanza+", and in the cluster "+test.inCluster, [2]Health{clusters[0].Health, clusters[1].Health}, test.want)
	}
}

func TestClustersLeaveOutWhatTheStanzaLeavesOut(t *testing.T) {
	const narrow = "namespaces shop\nfilter Port==80\nmax_stale 1h"
	for _, test := range []struct{ inStanza, inCluster, want string }{
		{narrow, "region eu", "[shop] Port==80 1h0m0s"},
		{narrow, "address https://eu:4646", "[shop] Port==80 1h0m0s"},
		{narrow, "namespaces billing\nfilter Port==81\nmax_stale 1m", "[billing] Port==81 1m0s"},
		{narrow, "namespaces *\nfilter \"\"", "[]  1h0m0s"},
		{"namespaces shop *", "", "[]  0s"},
	} {
		eu := mustParse(t, "nomad {\ncluster eu {\n"+test.inCluster+"\n}\n"+test.inStanza+"\n}").PerCluster[1]
		expectEqual(t, test.inCluster, fmt.Sprintf("%v %s %s", eu.Selection.Namespaces, eu.Selection.Filter, eu.MaxStale), test.want)
	}
}

func TestLocalityMembers(t *testing.T) {
	parsed := mustParse(t, "nomad {\nlocality near node=AB dc1:2,eu/DC2,eu:7 home {service}.x.\ncluster eu {\n}\n}")
	expectEqual(t, "near", *parsed.Localities["near"], view.Locality{CNAME: "{service}.x.", Tiers: [][]view.Member{
		{{Node: "ab"}}, {{Datacenter: "dc1", Share: 2}, {Cluster: 1, Datacenter: "dc2"}, {Cluster: 1, Share: 7}}, {{}},
	}})
}

func TestMistakesNameTheLineAndWhatWasExpected(t *testing.T) {
	// The last line of each is the wrong one, unless it is marked with "<".
	for body, want := range map[string]string{
		"agent http://a":                              `unknown option "agent": expected one of address,`,
		"ttl":                                         `expected "ttl TTL"`,
		"ttl 1 2":                                     `expected "ttl TTL"`,
		"ttl 3601":                                    "from 0 to 3600",
		"ttl -1":                                      "from 0 to 3600",
		"negative_ttl 1500ms":                         "whole seconds",
		"max_addresses 0":                             "from 1 to 65535",
		"explain yes":                                 "expected networks such as 10.0.0.0/8",
		"node_names\nnode_names":                      "already set on line 2",
		"address 127.0.0.1:4646":                      "expected http://HOST",
		"address ftp://a":                             "expected http://HOST",
		"address http://a:99999":                      "expected http://HOST",
		"address unix://relative":                     "no absolute path",
		"address http://u:" + secret + "@:1":          "expected http://HOST",
		"token a " + secret:                           `expected "token TOKEN"`,
		"token \"a " + secret + "\"":                  "one word",
		"token a\n" + secret:                          "unknown option",
		"token_file " + secret:                        "expected the path of a file",
		"token_file /nonexistent":                     "no such file",
		"tls /nonexistent":                            "no such file",
		"tls a b c d":                                 "[CERT KEY] [CA]",
		"region \"\"":                                 "unset variable",
		"namespaces a,b":                              "with spaces between",
		"filter Port == 80":                           `filter \"EXPR\"`,
		"default_namespace a.b":                       "one DNS label",
		"startup_timeout soon":                        "a duration",
		"max_stale 0":                                 "a duration of 1ms or more",
		"state /nonexistent/x":                        "a folder that exists",
		"state /":                                     "a regular file",
		"health 1ms":                                  "100ms or more",
		"health 5s fast":                              "from 1 to 10000",
		"resolvers dns.example":                       "an IP address",
		"consul_zone 10.0.0.0/8":                      "reverse zone",
		"fallthrough a..b":                            "bad zone",
		"cluster eu":                                  "NAME { ... }",
		"cluster e.u { }":                             "without dots",
		"cluster job { }":                             "reserved",
		"cluster home { }":                            "reserved",
		"cluster eu { }\ncluster EU { }":              "already a cluster",
		"cluster eu {\nttl 5 <\n}":                    `unknown option "ttl"`,
		"cluster eu { address \"\" }":                 "expected http://HOST",
		"locality near":                               "NAME TIER...",
		"locality ne.ar dc1":                          "without dots",
		"locality a dc1\nlocality A dc2":              "already a locality",
		"locality eu dc1 <\ncluster eu { }":           "the name of a cluster",
		"locality a dc1, dc2":                         "empty member",
		"locality a \"\" dc2":                         "empty member",
		"locality a node=":                            "empty member",
		"locality a home/":                            "empty member",
		"locality a eu/dc1":                           `no cluster "eu"`,
		"locality a dc1:0":                            "from 1 to 255",
		"locality a dc1,dc1:2":                        "twice",
		"locality a {service}.x. dc1":                 "as the last tier",
		"locality a dc1 {service}.x":                  "ends in a dot",
		"locality a dc1 fixed.x.":                     "holds {service}",
		"locality a dc1 {service}.{tag}.x.":           "a DNS name",
		"locality a dc1 {service}.service.b.a.nomad.": "points back",
		"locality a {service}.service.n.b.nomad. <\nlocality b {service}.service.n.a.nomad.": "points back",
		"default_locality nope":                       "the name of a locality",
		"locality a {service}.x.\ndefault_locality a": "ends in a CNAME",
	} {
		lines := strings.Split(body, "\n")
		wrong := slices.IndexFunc(lines, func(line string) bool { return strings.HasSuffix(line, "<") })
		if wrong < 0 {
			wrong = len(lines) - 1
		}
		place := "Testfile:" + string(rune('2'+wrong)) + " - "
		_, err := parse("nomad {\n" + strings.ReplaceAll(body, " <", "") + "\n}")
		if err == nil || !strings.HasPrefix(err.Error(), place) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%q:\n got %v\nwant %s... %s", body, err, place, want)
		}
	}
	for _, text := range []string{"nomad a\nnomad b", "nomad\n{\n}"} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), "Testfile:2") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
