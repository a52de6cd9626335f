package jobconfig

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"

	"github.com/corednsnomad/coredns-nomad/internal/config"
)

// task is a task's folder and environment, with the variables that the job would render there.
type task struct {
	*testing.T
	*Variables
	dir string
}

func newTask(t *testing.T, variables string) task {
	dir, err := os.MkdirTemp("", "task") // A test's own name would make the socket's path too long.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	for name, value := range map[string]string{
		"BIND": "127.0.0.1 10.0.0.11 127.0.0.1", "NODE_ID": "f97ef410-0000-0000-0000-000000000000", "NOMAD_DC": "dc1",
		"NOMAD_ALLOC_DIR": dir, "NOMAD_SECRETS_DIR": filepath.Join(dir, "secrets"), "NOMAD_ADDR_peer": "10.0.0.11:20001",
		"NOMAD_ADDR_status": "10.0.0.11:20004", "NOMAD_PORT_status": "20004",
	} {
		t.Setenv(name, value)
	}
	t.Chdir(dir)
	k := task{T: t, dir: dir}
	k.write("secrets/nomad_token", "identity")
	k.write("data/nomad.state", "")
	// The last of two equal keys holds.
	k.write("job.json", `{"port":53, "allow":["10.0.0.0/8"], "health":true, "virtual_range":"244.0.0.0/6"`+strings.TrimSuffix(","+variables, ",")+"}")
	if k.Variables, err = Read("job.json"); err != nil {
		t.Fatal(err)
	}
	return k
}

func (k task) write(name, content string) {
	_ = os.MkdirAll(filepath.Dir(name), 0o755)
	if err := os.WriteFile(name, []byte(content), 0o644); err != nil {
		k.Fatal(err)
	}
}

func (k task) parse(corefile string) []caddyfile.ServerBlock {
	k.Helper()
	blocks, err := caddyfile.Parse(corefilePath(k.dir), strings.NewReader(corefile), nil)
	if err != nil {
		k.Fatalf("%v:\n%s", err, corefile)
	}
	return blocks
}

func (k task) blocks() []caddyfile.ServerBlock {
	k.Helper()
	corefile, err := k.Corefile(k.dir)
	if err != nil {
		k.Fatal(err)
	}
	return k.parse(corefile)
}

// stanza is what the plugin makes of the Corefile.
func (k task) stanza() *config.Config {
	k.Helper()
	block, c := k.blocks()[0], caddy.NewTestController("dns", "")
	c.Dispenser, c.ServerBlockKeys = caddyfile.NewDispenserTokens("Corefile", block.Tokens["nomad"]), block.Keys
	parsed, err := config.Parse(c)
	if err != nil {
		k.Fatal(err)
	}
	return parsed
}

// outline gives each block's keys and those of its directives that decide who answers.
func outline(blocks []caddyfile.ServerBlock) string {
	var lines []string
	for _, block := range blocks {
		directives := slices.DeleteFunc(slices.Sorted(maps.Keys(block.Tokens)), func(name string) bool {
			return !slices.Contains([]string{"nomad_allow", "fallback", "forward", "hosts", "log", "loop", "nomad", "whoami"}, name)
		})
		lines = append(lines, words(block.Keys)+" "+strings.Join(directives, ","))
	}
	return strings.Join(lines, "; ")
}

func TestAnOptionReplacesTheJobsOwn(t *testing.T) {
	allow := func(c *config.Config) string { return fmt.Sprint(c.Allow) }
	token := func(c *config.Config) string {
		return c.Clusters[0].Connection.Token + "|" + c.Clusters[0].Connection.TokenFile
	}
	health := func(c *config.Config) string { return c.Clusters[0].Health.Interval.String() }
	explain := func(c *config.Config) string { return fmt.Sprint(c.ExplainTo) }
	page := func(c *config.Config) string { return fmt.Sprint(c.StatusPage) }
	tiers := func(c *config.Config) string { return fmt.Sprint(len(c.Localities["near"].Tiers)) }
	for _, test := range []struct {
		options string
		read    func(*config.Config) string
		want    string
	}{
		{``, allow, "[10.0.0.0/8]"},
		{`"allow 10.1.0.0/16"`, allow, "[10.1.0.0/16]"},
		{`"\tALLOW 10.1.0.0/16 # ours\r", "allow 10.2.0.0/16"`, allow, "[10.1.0.0/16 10.2.0.0/16]"},
		{`"import narrow.conf"`, allow, "[10.3.0.0/16]"},
		{`"# allow 10.1.0.0/16"`, allow, "[10.0.0.0/8]"},
		{`"publish example.com {", "owner east", "rfc2136 10.0.0.2", "key k", "allow default *", "}"`, allow, "[10.0.0.0/8]"},
		{`"address http://10.0.0.10:4646"`, func(c *config.Config) string { return words(c.Clusters[0].Connection.Addresses) }, "http://10.0.0.10:4646"},
		{`"resolvers 10.0.0.3"`, func(c *config.Config) string { return words(c.Resolvers) }, "10.0.0.3:53"},
		{`"state other.state"`, func(c *config.Config) string { return filepath.Base(c.StateFile) }, "other.state"},
		{`"explain"`, explain, "[]"},
		{`"explain 10.20.0.0/16"`, explain, "[127.0.0.0/8 ::1/128 10.20.0.0/16]"},
		{`"status_page :8053"`, page, "[127.0.0.1:20004 0.0.0.0:8053]"},
		{``, page, "[10.0.0.11:20004 127.0.0.1:20004]"},
		{``, token, "|/nomad_token"},
		{`"token secret"`, token, "secret|"},
		{`"cluster eu {", "token secret", "}"`, token, "|/nomad_token"},
		{`"Health 1s"`, health, "1s"},
		{`"cluster eu {\nhealth 1s\n}"`, health, "5s"},
		{`"locality  near home"`, tiers, "1"},
		{`"locality nearby home"`, tiers, "3"},
	} {
		t.Run(test.options, func(t *testing.T) {
			k := newTask(t, `"upstreams":["10.0.0.2"], "options":[`+test.options+`]`)
			k.write("narrow.conf", "allow 10.3.0.0/16\n")
			if got := strings.ReplaceAll(test.read(k.stanza()), os.Getenv("NOMAD_SECRETS_DIR"), ""); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestTheJobAnswersForTheVirtualRange(t *testing.T) {
	const whole = "244.in-addr.arpa. 245.in-addr.arpa. 246.in-addr.arpa. 247.in-addr.arpa."
	for variables, want := range map[string]string{
		`"virtual":false`:       "",
		`"virtual":true`:        whole,
		`"options":["Virtual"]`: whole,
		`"virtual":true, "virtual_range":"10.64.0.0/15"`:                                                     "64.10.in-addr.arpa. 65.10.in-addr.arpa.",
		`"options":["virtual 245.0.0.0/8"]`:                                                                  "245.in-addr.arpa.",
		`"virtual":true, "forward":{"244.in-addr.arpa":["10.0.0.5"]}, "corefile":"246.0.0.0/7 {\nwhoami\n}"`: "245.in-addr.arpa.",
	} {
		k := newTask(t, variables)
		keys, zones := strings.ReplaceAll(words(k.blocks()[0].Keys[1:]), ":53", ""), words(k.stanza().Zones.Names()[1:])
		if keys != want || zones != want {
			t.Errorf("%s: the block has %q and the stanza %q, want %q", variables, keys, zones, want)
		}
	}
}

func TestWhoAnswers(t *testing.T) {
	for _, test := range []struct{ name, variables, corefile, lastResort string }{
		{"by default", ``, "nomad.:53 nomad; .:53 nomad_allow", "nomad.:53 fallback,nomad_allow; .:53 nomad_allow"},
		{
			"a Consul domain, once however it is written",
			`"consul_domain":"Consul.", "consul_agent":"127.0.0.1:8600", "options":["consul_zone consul shop", "Consul_Zone old"]`,
			"nomad.:53 consul.:53 old.:53 forward,nomad; .:53 nomad_allow",
			"nomad.:53 consul.:53 old.:53 fallback,nomad_allow; .:53 nomad_allow",
		},
		{
			"outside names",
			`"port":5353, "upstreams":["10.0.0.2"], "forward":{"Corp.Example":["10.0.0.5"], "corp.example.":["10.0.0.6"]}, "hosts":{"db.corp.example":"10.0.0.7"}`,
			"nomad.:5353 nomad; db.corp.example.:5353 hosts,nomad_allow; corp.example.:5353 forward,loop,nomad_allow; .:5353 forward,loop,nomad_allow",
			"nomad.:5353 fallback,nomad_allow; db.corp.example.:5353 hosts,nomad_allow; corp.example.:5353 forward,nomad_allow; .:5353 forward,nomad_allow",
		},
		{
			"further blocks, whose zones the last resort must not send upstream",
			`"log_queries":true, "upstreams":["10.0.0.2"], "corefile":"\ufeffWho.test {\r\n import job\r\n whoami\r\n}\r\nother.test:54 {\n import job\n}"`,
			"nomad.:53 log,nomad; .:53 forward,log,loop,nomad_allow; Who.test log,nomad_allow,whoami; other.test:54 log,nomad_allow",
			"nomad.:53 who.test.:53 fallback,log,nomad_allow; .:53 forward,log,nomad_allow",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			k := newTask(t, test.variables)
			k.stanza()
			if got := outline(k.blocks()); got != test.corefile {
				t.Errorf("the Corefile has\n%s, want\n%s", got, test.corefile)
			}
			if got := outline(k.parse(k.LastResort(k.dir))); got != test.lastResort {
				t.Errorf("the last resort has\n%s, want\n%s", got, test.lastResort)
			}
		})
	}
}

func TestEveryBlockListensAndAdmitsAsTheJobSays(t *testing.T) {
	k := newTask(t, `"forward":{"corp.example":["10.0.0.5"]}, "hosts":{"db.test":"10.0.0.7"}, "corefile":"who.test {\n import job\n}"`)
	for _, block := range slices.Concat(k.blocks()[1:], k.parse(k.LastResort(k.dir))) {
		want := "bind 127.0.0.1 10.0.0.11 nomad_allow 10.0.0.0/8"
		if block.Keys[0] == ".:53" {
			want = "bind 127.0.0.1 10.0.0.11 nomad_allow" // It has no upstreams.
		}
		if got := textOf(slices.Concat(block.Tokens["bind"], block.Tokens["nomad_allow"])); got != want {
			t.Errorf("%s has %q, want %q", block.Keys, got, want)
		}
	}
}

func TestABlockOfTheOperatorsOwnGetsWhatItLacks(t *testing.T) {
	const jobs = "bind 127.0.0.1 10.0.0.11 nomad_limits nomad_allow 10.0.0.0/8"
	const own = "bind 10.0.0.99 nomad_limits nomad_allow 10.0.0.0/8"
	for _, test := range []struct{ corefile, want string }{
		{"a.test {\n whoami\n}", jobs},
		{"a.test {\n import job\n}", jobs},
		{"# }\r\na.test,\r\nb.test\r\n{\r\n\tforward . 10.0.0.5 {\r\n\t}\r\n\t} # {\r\n", jobs},
		{"a.test {\n log . \"two\nlines\"\n} b.test {\n bind 10.0.0.99\n}", jobs + "; " + own},
		{"(ours) {\n bind 10.0.0.99\n}\na.test {\n import ours\n}\nb.test {\n}", own + "; " + jobs},
		{"a.test {\n nomad_allow 0.0.0.0/0\n}", "bind 127.0.0.1 10.0.0.11 nomad_limits nomad_allow 0.0.0.0/0"},
		{"import closed.conf\na.test {\n import secret.conf\n}", jobs + "; " + jobs},
		{"import open.conf", "the block of open.test would answer everybody"},
		{"a.test\nwhoami", "the block of a.test would answer everybody"},
	} {
		k := newTask(t, "")
		k.write("closed.conf", "closed.test {\n import job\n}\n")
		k.write("open.conf", "open.test {\n whoami\n}\n")
		k.write("secret.conf", "tsig {\n secret key. c2VjcmV0\n}\n")
		k.Blocks = test.corefile
		corefile, err := k.Corefile(k.dir)
		if err != nil {
			if !strings.Contains(err.Error(), test.want) {
				t.Errorf("%q: got %v, want %s", test.corefile, err, test.want)
			}
			continue
		}
		var got []string
		for _, block := range k.parse(corefile)[2:] {
			got = append(got, textOf(slices.Concat(block.Tokens["bind"], block.Tokens["nomad_limits"], block.Tokens["nomad_allow"])))
		}
		if strings.Join(got, "; ") != test.want || strings.Contains(corefile, "c2VjcmV0") {
			t.Errorf("got %q, want %q, and no secret in:\n%s", got, test.want, corefile)
		}
	}
}

func TestTheLastResortSurvivesWhatSpoilsTheCorefile(t *testing.T) {
	for variables, want := range map[string]string{
		`"upstreams":["10.0.0.2", "10.0.0.11"]`:                           "the resolver 10.0.0.11",
		`"forward":{"corp.example":["127.0.0.1:53"]}`:                     "the resolver 127.0.0.1:53",
		`"forward":{"Consul":["10.0.0.5"]}, "consul_domain":"consul"`:     `the zone "consul."`,
		`"options":["consul_zone a,b", "cluster eu {", "import missing"]`: "",
		`"corefile":"nomad {\n}\nbroken.test {\n forward {"`:              "",
	} {
		t.Run(variables, func(t *testing.T) {
			k := newTask(t, `"upstreams":["10.0.0.2"],`+variables)
			if _, err := (&loader{defaults: *newDefaults(nil)}).load("job.json", "dns"); !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("got %v, want an error with %q", err, want)
			}
			written, _ := os.ReadFile("Corefile.outside")
			blocks, seen := k.parse(string(written)), map[string]bool{}
			for _, block := range blocks {
				for _, key := range block.Keys {
					if seen[key] || strings.Contains(key, ",") {
						t.Errorf("CoreDNS would refuse the key %s:\n%s", key, written)
					}
					seen[key] = true
				}
			}
			if got := textOf(blocks[len(blocks)-1].Tokens["forward"]); !strings.HasPrefix(got, "forward . 10.0.0.2 {") {
				t.Errorf("got %q", got)
			}
		})
	}
}

func TestRegisteredHostnamesResolveAsAClientsWould(t *testing.T) {
	for variables, want := range map[string]string{
		`"hosts":{}`: "10.0.0.2:53",
		`"forward":{"corp.example":["10.0.0.5"]}`:                          "10.0.0.11:53",
		`"forward":{"corp.example":["10.0.0.5"]}, "allow":["127.0.0.1"]`:   "127.0.0.1:53",
		`"forward":{"corp.example":["10.0.0.5"]}, "allow":["10.9.0.0/16"]`: "10.0.0.2:53",
	} {
		t.Run(variables, func(t *testing.T) {
			if got := words(newTask(t, `"upstreams":["10.0.0.2"],`+variables).stanza().Resolvers); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}

func TestSecretsAreOnlyInTheSecretsFolder(t *testing.T) {
	k := newTask(t, `"agent":"http://127.0.0.1:4646", "publish":{"example.com":["owner east", "rfc2136 10.0.0.2", "allow default *"]}`)
	stanza := k.stanza()
	if len(stanza.Secrets) != 2 || stanza.Secrets[0].File != stanza.LocalNode.TokenFile || stanza.Secrets[1].File != stanza.Publish[0].Provider.KeyFile {
		t.Errorf("%+v are not the files that %+v and %+v read", stanza.Secrets, stanza.LocalNode, stanza.Publish)
	}
	for _, file := range []string{stanza.Peers.KeyFile, stanza.LocalNode.TokenFile, stanza.Publish[0].Provider.KeyFile} {
		if filepath.Dir(file) != os.Getenv("NOMAD_SECRETS_DIR") {
			t.Errorf("a secret is in %s", file)
		}
	}

	for _, name := range []string{"peers.key", "peers.key.123", "agent_token", "publish_key"} {
		k.write("data/"+name, "secret")
	}
	removeExposedSecrets(k.dir)
	if left, _ := filepath.Glob("data/*"); !slices.Equal(left, []string{"data/nomad.state"}) {
		t.Errorf("the data folder has %q", left)
	}
}

func TestVariablesThatCannotBeRead(t *testing.T) {
	k := newTask(t, "")
	for content, want := range map[string]string{"": "EOF", `{"port":70000}`: "port", `{"from_a_later_release":1}`: "from_a_later_release"} {
		k.write("bad.json", content)
		if _, err := Read("bad.json"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", content, err, want)
		}
	}
	t.Setenv("BIND", " ")
	if _, err := Read("job.json"); err == nil {
		t.Error("with no address to bind, CoreDNS would listen on all")
	}
}
