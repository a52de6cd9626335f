package peers

import (
	"bufio"
	"math"
	"os"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/corednsnomad/coredns-nomad/internal/peers/replica"
	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// protocolFixture holds messages as the first release encoded them, each after its length. Never write it anew.
const protocolFixture = "testdata/protocol-1.bin"

func TestTheMessagesOfProtocol1AreStillUnderstood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		web := registry.Key{Namespace: "shop", Service: "web"}
		first := registry.Registration{
			ID: "a", Job: "job", Alloc: "alloc", Node: "node", Datacenter: "dc1", Tags: []string{"x", "\xff"}, Address: "10.0.0.1", Port: 80, Created: 7,
		}
		second := registry.Registration{ID: "b", Address: "10.0.0.2", Port: 81, Created: 12}
		status := registry.Status{
			Loaded: true, Synced: true, Index: 9, Newest: 10, Complete: 8, NodesLoaded: true, StaleSince: time.Now().Add(-time.Minute),
			Problem: "problem", LastError: "error", Scope: registry.Scope{Partial: true, Readable: []string{"shop"}, Denied: []string{"bank"}},
		}
		snapshot := registry.Update{
			Services: []registry.Service{
				{Key: web, Registrations: registry.RegistrationsOf(first), StaleSince: time.Now().Add(-time.Second)},
				{Key: registry.Key{Namespace: "shop", Service: "unread"}, Unread: true},
			},
			Nodes: []registry.Node{{ID: "node", Name: "name", Datacenter: "dc1", Address: "10.0.0.1"}}, Status: status,
		}
		change := registry.Update{
			Services: []registry.Service{{Key: web, Registrations: registry.RegistrationsOf(second)}},
			Nodes:    []registry.Node{{ID: "node", Gone: true}}, Status: status,
		}
		report := registry.Report{Node: "node", By: "by", Verdicts: []registry.Verdict{{Service: web, ID: "a", Created: 7, Reason: "reason", Check: "check"}}}
		selection := selectionDigest(Options{Service: dnsService, Clusters: []Cluster{
			{Name: "home", Region: "eu", Selection: registry.Selection{Namespaces: []string{"shop"}, Filter: "Port > 1", Nodes: true}, Checker: &checker{}},
			{Name: "far", Region: "us"},
		}})
		peer := &wire.Peer{Address: "192.0.2.1:5380", Node: "node"}
		plain := []proto.Message{
			&wire.Upstream{Hello: &wire.Hello{Version: 1, Selection: selection, Peer: peer, Hub: true, Floors: map[string]uint64{"home": 5}}},
			&wire.Upstream{Ping: 3},
			&wire.Downstream{Pong: 3},
			&wire.Downstream{Roster: &wire.Roster{Secrets: "k1", Hubs: []*wire.Hub{
				{Address: "192.0.2.2:5380", State: wire.Hub_CURRENT}, {Address: "192.0.2.3:5380", State: wire.Hub_TROUBLED, StaleClusters: 2},
			}}},
			&wire.Downstream{Presence: &wire.Presence{Joined: []*wire.Peer{peer}, Left: []*wire.Peer{{Node: "left"}}}},
		}

		file, err := os.Open(protocolFixture)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		messages := bufio.NewReader(file)
		read := func(message proto.Message) {
			if err := protodelim.UnmarshalFrom(messages, message); err != nil {
				t.Fatal(err)
			}
		}
		for _, want := range plain {
			got := want.ProtoReflect().New().Interface()
			if read(got); !proto.Equal(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
		}
		up, down := &wire.Upstream{}, &wire.Downstream{}
		read(up)
		read(down)
		for _, got := range []*wire.Report{up.GetReport(), down.GetReport()} {
			if !reflect.DeepEqual(decodeReport(got), report) || got.GetCluster() != "home" || got.GetMade() != time.Now().UnixNano() {
				t.Errorf("got %v, want %v", got, report)
			}
		}
		held := replica.New(registry.Dump{})
		decoder := held.NewDecoder(registry.NewInterner(), math.MaxInt)
		for _, want := range []registry.Update{snapshot, change} {
			read(down)
			got, _, err := decoder.Add(down.GetChange())
			if err != nil || !reflect.DeepEqual(got, want) || down.GetChange().GetCluster() != "home" {
				t.Errorf("got %+v and %v, want %+v", got, err, want)
			}
			held.Apply(got)
		}
	})
}

func TestTheCallsOfProtocol1KeepTheirNames(t *testing.T) {
	got := [2]string{wire.Peers_Describe_FullMethodName, wire.Peers_Follow_FullMethodName}
	if got != [2]string{"/coredns_nomad.peers.Peers/Describe", "/coredns_nomad.peers.Peers/Follow"} {
		t.Errorf("got %q", got)
	}
}

// The first release knows only a report's verdicts, and would let a doubt among them empty a name.
func TestADoubtTravelsWhereTheFirstReleaseDoesNotLook(t *testing.T) {
	report := registry.Report{Node: "node", Verdicts: []registry.Verdict{{ID: "a", Reason: "failing", Since: 5}, {ID: "b", Reason: "silent", Doubt: true}}}
	encoded := new(Group).encodeReport(&cluster{}, report)
	if got := encoded.GetVerdicts(); len(got) != 1 || string(got[0].GetId()) != "a" || !reflect.DeepEqual(decodeReport(encoded), report) {
		t.Errorf("got %v", encoded)
	}
}
