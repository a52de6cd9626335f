package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// cutOff drops all packets between two sets of peers, in the test's own network namespace.
func cutOff(t *testing.T, some, others []*peerProcess) (heal func()) {
	t.Helper()
	firewall, err := nftables.New()
	rig.Must(t, err)
	table := firewall.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "partition"})
	chain := firewall.AddChain(&nftables.Chain{
		Table: table, Name: "input", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookInput, Priority: nftables.ChainPriorityFilter,
	})
	drop := func(from, to *peerProcess) {
		const sourceOffset = 12 // The destination follows it.
		firewall.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: sourceOffset, Len: 8},
			&expr.Cmp{Register: 1, Data: slices.Concat(from.listen.Addr().AsSlice(), to.listen.Addr().AsSlice())},
			&expr.Verdict{Kind: expr.VerdictDrop},
		}})
	}
	for _, a := range some {
		for _, b := range others {
			drop(a, b)
			drop(b, a)
		}
	}
	rig.Must(t, firewall.Flush())
	return func() {
		firewall.DelTable(table)
		rig.Must(t, firewall.Flush())
	}
}

// How long this may take is held by the simulation in internal/peers, which has its own clock.
func TestPeersReplaceLostHubs(t *testing.T) {
	t.Parallel()
	rig.Tool(t, "nomad")
	if !rig.Isolated(t) {
		return
	}
	g := startPeerGroup(t, rig.StartNomad(t, rig.NomadOptions{}), 12)
	g.probe(t)

	// Each fault returns how to end it.
	signal := func(begin, end func(*peerProcess, rig.T)) func(*testing.T, []*peerProcess) func() {
		return func(t *testing.T, lost []*peerProcess) func() {
			g.setAsked(false, lost...)
			for _, c := range lost {
				begin(c, t)
			}
			return func() {
				for _, c := range lost {
					end(c, t)
				}
				g.setAsked(true, lost...)
			}
		}
	}
	faults := []struct {
		name  string
		begin func(t *testing.T, lost []*peerProcess) (end func())
	}{
		{"killed", signal((*peerProcess).Kill, (*peerProcess).Start)},
		{"frozen", signal((*peerProcess).Freeze, (*peerProcess).Thaw)},
		{"cut off", func(t *testing.T, lost []*peerProcess) func() { return cutOff(t, lost, g.without(lost...)) }},
	}
	for _, fault := range faults {
		for _, count := range []int{1, 3} {
			t.Run(fmt.Sprint(count, " ", fault.name), func(t *testing.T) {
				hubs, _ := g.awaitHubs(t, g.peers)
				lost, rest := hubs[:count], g.without(hubs[:count]...)
				g.count(t) // It is on its way as the hubs go.
				end, began := fault.begin(t, lost), time.Now()
				g.count(t)
				g.awaitHubs(t, rest)
				t.Logf("new hubs after %v", time.Since(began).Round(100*time.Millisecond))
				g.expectChangeReaches(t, rest)

				end()
				began = time.Now()
				g.count(t)
				rig.Eventually(t, func() error {
					again, _, err := readRoles(g.peers)
					if err == nil && !slices.Equal(again, hubs) {
						return errors.New("the hubs are not the first three again")
					}
					return err
				})
				t.Logf("the first hubs again after %v", time.Since(began).Round(100*time.Millisecond))
				g.expectChangeReaches(t, g.peers)
			})
		}
	}
}
