package state

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// The fixture is what released versions wrote. It must never be changed.
const fixture = "testdata/version1.state"

var version1 = File{Serial: 1798190000, Clusters: []Cluster{{
	Name:   "home",
	Origin: Origin{Addresses: []string{"task-api"}, Region: "global", Namespaces: []string{"default", "prod"}, Filter: "Port != 0"},
	Dump: registry.Dump{
		Status: registry.Status{
			Loaded: true, Index: 42, StaleSince: time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC),
			Scope: registry.Scope{Partial: true, Readable: []string{"default"}, Denied: []string{"prod"}},
		},
		Services: []registry.Service{
			{Key: registry.Key{Namespace: "default", Service: "web"}, Registrations: registry.RegistrationsOf(registry.Registration{
				ID: "_nomad-task-a1-group-g-web-http", Job: "shop", Alloc: "a1", Node: "n1", Datacenter: "dc1",
				Tags: []string{"blue"}, Address: "192.0.2.1", Port: 8080, Created: 17,
			})},
			{
				Key:    registry.Key{Namespace: "prod", Service: "db"},
				Unread: true, StaleSince: time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC),
			},
		},
	},
}}}

func fixtureText(t *testing.T) string {
	text, err := os.ReadFile(fixture)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func loadText(t *testing.T, text string) (File, error) {
	path := filepath.Join(t.TempDir(), "state")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path, plenty)
}

func TestVersion1OpensWhole(t *testing.T) {
	text := fixtureText(t)
	for name, saved := range map[string]string{"as written": text, "through an editor": "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")} {
		if got, err := loadText(t, saved); err != nil || !reflect.DeepEqual(got, version1) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestSaveWritesVersion1ForItsOwnerOnly(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state")
	for _, leftover := range []string{path, path + ".tmp"} {
		if err := os.WriteFile(leftover, []byte("old"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := save(path, version1); err != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(path)
	info, _ := os.Stat(path)
	files, _ := os.ReadDir(filepath.Dir(path))
	if string(text) != fixtureText(t) || info.Mode() != 0o600 || len(files) != 1 {
		t.Errorf("mode %v, files %v, text\n%s", info.Mode(), files, text)
	}
}

func TestCurrentDataAgesFromTheSave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "state")
		if _, err := save(path, File{Clusters: []Cluster{{Dump: registry.Dump{Status: registry.Status{Loaded: true}}}}}); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Hour)
		if got, err := Load(path, plenty); err != nil || got.Clusters[0].Dump.Status.Age() != time.Hour {
			t.Errorf("got %+v, %v", got, err)
		}
	})
}

// Peers compare them, so that one which restarts does not step back.
func TestIndexesOfTheWatchAreKept(t *testing.T) {
	path, want := filepath.Join(t.TempDir(), "state"), version1.Clusters[0]
	want.Dump.Status.Newest, want.Dump.Status.Complete = 44, 41
	if _, err := save(path, File{Clusters: []Cluster{want}}); err != nil {
		t.Fatal(err)
	}
	if got, err := Load(path, plenty); err != nil || !reflect.DeepEqual(got.Clusters, []Cluster{want}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDamageIsNamed(t *testing.T) {
	text := fixtureText(t)
	for name, row := range map[string]struct{ text, want string }{
		"empty":        {"", "not a state file"},
		"another file": {`{"version":1}`, "not a state file"},
		"header only":  {strings.SplitAfter(text, "\n")[0], "cut short"},
		"cut short":    {text[:len(text)-20], "cut short"},
		"one digit":    {strings.Replace(text, "8080", "8081", 1), "corrupt"},
		"newer":        {strings.Replace(text, `"version":1`, `"version":2`, 1), "version 2"},
	} {
		if _, err := loadText(t, row.text); err == nil || !strings.Contains(err.Error(), row.want) {
			t.Errorf("%s: got %v, want %q", name, err, row.want)
		}
	}
}

func TestOrigin(t *testing.T) {
	origin := func(region string, addresses ...string) Origin {
		return NewOrigin(nomadapi.Connection{Addresses: addresses, Region: region}, registry.Selection{})
	}
	for name, row := range map[string]struct {
		a, b Origin
		same bool
	}{
		"a server added":   {origin("", "http://a:1"), origin("", "http://b:1", "http://a:1/"), true},
		"a new password":   {origin("", "http://u:old@a:1"), origin("", "http://u:new@a:1"), true},
		"a new allocation": {origin("", "unix:///1/t/secrets/api.sock"), origin("", "unix:///2/t/secrets/api.sock"), true},
		"another socket":   {origin("", "unix:///1.sock"), origin("", "unix:///2.sock"), false},
		"other servers":    {origin("", "http://a:1"), origin("", "http://b:1"), false},
		"another region":   {origin("eu", "http://a:1"), origin("us", "http://a:1"), false},
		"another filter":   {origin("", "http://a:1"), Origin{Addresses: []string{"http://a:1"}, Filter: "x"}, false},
		"other namespaces": {origin("", "http://a:1"), Origin{Addresses: []string{"http://a:1"}, Namespaces: []string{"x"}}, false},
	} {
		if row.a.Same(row.b) != row.same {
			t.Errorf("%s: Same is not %t", name, row.same)
		}
	}
}

func TestNodesAreAnOptionalPartOfVersion1(t *testing.T) {
	const fixtureWithNodes = "testdata/version1-nodes.state"
	cluster := version1.Clusters[0]
	cluster.Dump.Status.NodesLoaded = true
	cluster.Dump.Nodes = []registry.Node{{ID: "n1", Name: "web-1.example", Datacenter: "dc1", Address: "192.0.2.1"}}
	want := File{Serial: version1.Serial, Clusters: []Cluster{cluster}}
	if got, err := Load(fixtureWithNodes, plenty); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	path := filepath.Join(t.TempDir(), "state")
	if _, err := save(path, want); err != nil {
		t.Fatal(err)
	}
	saved, _ := os.ReadFile(path)
	if fixed, _ := os.ReadFile(fixtureWithNodes); string(saved) != string(fixed) {
		t.Errorf("saved as\n%s", saved)
	}
}
