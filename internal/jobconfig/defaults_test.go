package jobconfig

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/corednsnomad/coredns-nomad/internal/capture"
)

// fakeNode has real files. On its network 10.0.0.12 runs the job, and 10.0.0.13 is silent.
type fakeNode struct {
	*thisNode
	unable error
}

func (fakeNode) runsThisJob(server netip.AddrPort) (runs, certain bool) {
	return server.String() == "10.0.0.12:53", server.String() != "10.0.0.13:53"
}

func (fakeNode) isLocal(ip netip.Addr) bool { return ip.IsLoopback() }
func (fakeNode) inUse(netip.AddrPort) bool  { return false }

func (fakeNode) addresses() []netip.Addr {
	return []netip.Addr{netip.MustParseAddr("10.0.0.11"), netip.MustParseAddr("203.0.113.11")}
}

func (n fakeNode) checkVirtual(netip.Prefix) error    { return n.unable }
func (n fakeNode) checkCapture(capture.Options) error { return n.unable }

func newDefaults(unable error) *defaults {
	return &defaults{node: fakeNode{&thisNode{resolvConf: "resolv.conf", behindStub: "behind.conf"}, unable}}
}

// applied is what the job does on a node with this resolv.conf.
func applied(t *testing.T, d *defaults, resolvConf, variables string) string {
	t.Helper()
	k := newTask(t, strings.TrimSuffix(`"driver":"raw_exec", "upstreams":null,`+variables, ","))
	k.write("resolv.conf", resolvConf)
	k.write("behind.conf", "nameserver 127.0.0.1\nnameserver 10.0.0.4\n")
	if err := d.apply(k.Variables, readOptions(k.dir, k.Options)); err != nil {
		return err.Error()
	}
	stanza, blocks := k.stanza(), k.blocks()
	root := blocks[len(blocks)-1].Tokens
	forwarded, _, _ := strings.Cut(strings.TrimPrefix(textOf(root["forward"]), "forward . "), " {")
	if root["nomad_root"] == nil || stanza.ShortNames != (stanza.Capture != nil) {
		t.Errorf("short_names is %v, capture %v, and the root zone has %v", stanza.ShortNames, stanza.Capture, root["nomad_root"])
	}
	if allowed := stanza.Allow.Contains(netip.MustParseAddr("203.0.113.11")); allowed != stanza.ShortNames {
		t.Errorf("allow is %v, and capture %v", stanza.Allow, stanza.Capture)
	}
	return strings.TrimSpace(fmt.Sprintf("forward [%s] capture %v virtual %v %s", forwarded, stanza.Capture, stanza.Virtual.IsValid(), stanza.HostNamespace))
}

func TestDefaultsFollowTheNode(t *testing.T) {
	const plain = "nameserver 10.0.0.3\nnameserver 10.0.0.2\n"
	for _, test := range []struct{ name, resolvConf, variables, want, note string }{
		{"a plain node", plain, ``, "forward [10.0.0.3 10.0.0.2] capture [10.0.0.3 10.0.0.2] virtual true", ""},
		{"as people save it", "\ufeffnameserver\t10.0.0.3 # ours\r\n; nameserver 10.0.0.9\r\n#nameserver 10.0.0.8\r\nnameserver 10.0.0.3\r\nnameserver 10.0.0.2", ``,
			"forward [10.0.0.3 10.0.0.2] capture [10.0.0.3 10.0.0.2] virtual true", ""},
		{"IPv6 first", "nameserver fe80::1%eth0\nnameserver fd00::2\n" + plain, ``,
			"forward [fe80::1%eth0 fd00::2 10.0.0.3 10.0.0.2] capture [10.0.0.3 10.0.0.2] virtual true", "cannot capture fe80::1%eth0"},
		{"systemd-resolved, which also asks us", "nameserver 127.0.0.53\n", ``, "forward [10.0.0.4] capture [10.0.0.4] virtual true", ""},
		{"a peer", "nameserver 10.0.0.12\nnameserver 10.0.0.2\n", ``, "forward [10.0.0.2] capture [10.0.0.2] virtual true", ""},
		{"a resolver that is down", "nameserver 10.0.0.13\n", ``, "forward [10.0.0.13] capture [10.0.0.13] virtual true", ""},
		{"itself, and a peer that is down", "nameserver 10.0.0.11\nnameserver 10.0.0.13\n", ``, "forward [] capture [] virtual true", "no resolver but this job"},
		{"no resolver", "search example.com\n", ``, "forward [] capture [] virtual true", "resolv.conf has no usable nameserver"},
		{"a search domain", plain + "search Virtual.default.nomad\n", ``, "forward [10.0.0.3 10.0.0.2] capture [10.0.0.3 10.0.0.2] virtual true", "search domain"},

		{"given upstreams", plain, `"upstreams":["10.0.0.2:53"], "host_namespace":"shop"`, "forward [10.0.0.2:53] capture [10.0.0.2] virtual true shop", ""},
		{"other upstreams", plain, `"upstreams":["10.0.0.9"]`, "forward [10.0.0.9] capture [10.0.0.9] virtual true", "which upstreams lacks"},
		{"no upstreams", plain, `"upstreams":[]`, "forward [] capture [] virtual true", "capture needs a resolver"},
		{"another port", plain, `"upstreams":["10.0.0.2:5353"]`, "forward [10.0.0.2:5353] capture [] virtual true", "expected port 53"},
		{"another port, with capture", plain, `"upstreams":["10.0.0.2", "10.0.0.2:5353"], "capture":true`,
			"cannot capture 10.0.0.2:5353: expected port 53, the only one that resolv.conf can name", ""},
		{"both off", plain, `"capture":false, "virtual":false`, "forward [10.0.0.3 10.0.0.2] capture [] virtual false", ""},
		{"virtual in options", plain, `"capture":false, "options":["virtual 245.0.0.0/8"]`, "forward [10.0.0.3 10.0.0.2] capture [] virtual true", ""},
		{"docker", plain, `"driver":"docker"`, "forward [10.0.0.3 10.0.0.2] capture [] virtual false", ""},
		{"docker with capture", plain, `"driver":"docker", "capture":true`, "forward [10.0.0.3 10.0.0.2] capture [10.0.0.3 10.0.0.2] virtual false", ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			d := newDefaults(nil)
			if got := applied(t, d, test.resolvConf, test.variables); got != test.want {
				t.Errorf(" got %s\nwant %s", got, test.want)
			}
			if (test.note == "") != (d.notes == nil) || !strings.Contains(words(d.notes), test.note) {
				t.Errorf("the notes are %q, want %q", d.notes, test.note)
			}
		})
	}
}

func TestSystemdResolvedKeepsItsChoiceOfResolver(t *testing.T) {
	const several = "nameserver 10.0.0.2\nnameserver fd00::2\nnameserver 10.0.0.3\n"
	const alike = "10.0.0.2:53 [fd00::2]:53 10.0.0.3:53"
	for _, test := range []struct{ resolvConf, behindStub, variables, apart, forHostnames string }{
		{"nameserver 127.0.0.53\n", several, `"capture":true`, "10.0.0.2 to 10.0.0.2, 10.0.0.3 to 10.0.0.3", "127.0.0.53:53"},
		{"nameserver 127.0.0.53\n", several, `"capture":true, "upstreams":["10.0.0.5", "10.0.0.6"]`, "", "10.0.0.5:53 10.0.0.6:53"},
		{"nameserver 127.0.0.53\n", several, `"capture":true, "forward":{"corp.example":["10.0.0.5"]}`, "10.0.0.2 to 10.0.0.2, 10.0.0.3 to 10.0.0.3", "10.0.0.11:53"},
		{"nameserver 127.0.0.53\n", several, `"capture":false`, "", alike},
		{"nameserver 127.0.0.53\n", "nameserver 10.0.0.2\n", `"capture":true`, "", "10.0.0.2:53"},
		{several, several, `"capture":true`, "", alike},
	} {
		k := newTask(t, `"upstreams":null,`+test.variables)
		k.write("resolv.conf", test.resolvConf)
		k.write("behind.conf", test.behindStub)
		if err := newDefaults(nil).apply(k.Variables, nil); err != nil {
			t.Fatal(err)
		}
		var apart []string
		for _, block := range k.blocks() {
			if sentTo := block.Tokens[capture.SentToDirective]; sentTo != nil {
				forwarded, _, _ := strings.Cut(textOf(block.Tokens["forward"][2:]), " {")
				apart = append(apart, sentTo[1].Text+" to "+forwarded)
			}
		}
		if got, forHostnames := strings.Join(apart, ", "), words(k.stanza().Resolvers); got != test.apart || forHostnames != test.forHostnames {
			t.Errorf("%+v: got %q and %q", test, got, forHostnames)
		}
	}
}

func TestOnlyADefaultIsDroppedOnANodeThatCannotGiveIt(t *testing.T) {
	d := newDefaults(errors.New("no root"))
	got := applied(t, d, "nameserver 10.0.0.2\n", ``)
	if got != "forward [10.0.0.2] capture [] virtual false" || len(d.notes) != 2 || slices.ContainsFunc(d.notes, func(note string) bool { return !strings.HasSuffix(note, "no root") }) {
		t.Errorf("got %s, with the notes %q", got, d.notes)
	}
	if got := applied(t, d, "nameserver 10.0.0.2\n", `"capture":true`); got != "no root" {
		t.Errorf("got %s", got)
	}
}

func TestTasksKeepTheirNamesWhenTheNodesResolversChange(t *testing.T) {
	d := newDefaults(nil)
	for _, step := range [][2]string{
		{"nameserver 10.0.0.2\n", "forward [10.0.0.2] capture [10.0.0.2] virtual true"},
		{"", "forward [10.0.0.2] capture [10.0.0.2] virtual true"},
		{"nameserver 10.0.0.3\n", "forward [10.0.0.3] capture [10.0.0.3 10.0.0.2] virtual true"},
	} {
		if got := applied(t, d, step[0], ``); got != step[1] {
			t.Errorf("%q:\n got %s\nwant %s", step[0], got, step[1])
		}
	}
}

func TestANodeThatUsesOnlyThisJobKeepsItsLastUpstreams(t *testing.T) {
	last := filepath.Join(t.TempDir(), "Corefile.good")
	t.Setenv("COREDNS_LAST_GOOD", last)
	task{T: t}.write(last, "corp.example:53 {\nforward . 10.0.0.5\n}\n.:53 {\nnomad_sent_to 10.0.0.3\nforward . 10.0.0.3\n}\n.:53 {\nforward . 10.0.0.3 10.0.0.2 {\nmax_fails 1\n}\n}\n")
	got := applied(t, newDefaults(nil), "nameserver 10.0.0.11\nnameserver 10.0.0.12\n", ``)
	if want := "forward [10.0.0.3 10.0.0.2] capture [10.0.0.3 10.0.0.2] virtual true"; got != want {
		t.Errorf(" got %s\nwant %s", got, want)
	}
}
