//go:build lab

package lab_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/test/lab"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// testRecipes runs the blocks of the manual's page, all at once.
func (l *virtualLab) testRecipes(t *testing.T) {
	blocks := rig.ReadPage(t, "docs/virtual-addresses.md").Blocks
	var all sync.WaitGroup
	all.Go(func() { t.Run("replicas", func(t *testing.T) { l.testReplicas(t, blocks[0].Text, blocks[1].Text) }) })
	all.Go(func() { t.Run("canary", func(t *testing.T) { l.testCanary(t, blocks[2].Text) }) })
	all.Go(func() { t.Run("one instance", func(t *testing.T) { l.testOneInstance(t, blocks[3].Text) }) })
	all.Wait()
}

const recipes = "recipes"

func recipeJob(id, group, script string) lab.Job {
	return lab.Job{ID: id, Namespace: recipes, Script: script, Group: group + `
		network {
			mode = "bridge"
			port "main" { to = 6379 }
			dns { servers = ["${attr.unique.network.ip-address}"] }
		}`}
}

func (l *virtualLab) testReplicas(t *testing.T, group, script string) {
	l.Run(t, recipeJob("db", group, "cd /local; "+script))
	redis := func(replica, command string) func() (string, error) {
		return func() (string, error) {
			return l.Nodes[0].Try("redis-cli -h " + replica + ".db.virtual.recipes.nomad " + command)
		}
	}
	awaitOutput(t, "connected_slaves:2", redis("db-0", "info replication"))
	awaitOutput(t, "OK", redis("db-0", "set greeting hello"))
	for _, replica := range []string{"db-1", "db-2"} {
		awaitOutput(t, "hello", redis(replica, "get greeting"))
		awaitOutput(t, "master_link_status:up", redis(replica, "info replication"))
	}
}

func (l *virtualLab) testCanary(t *testing.T, group string) {
	version := func(name string) lab.Job { return recipeJob("api", group, "exec "+redisServer+name) }
	l.Run(t, version("v1"))
	live := virtualAddress(t, l.Nodes[0], "live.api", recipes)
	l.Submit(t, version("v2"))
	canary := virtualAddress(t, l.Nodes[0], "canary.api", recipes)
	for _, node := range l.Nodes {
		awaitReach(t, node, canary, "v2")
		rig.Must(t, checkReach(node, live, "v1"))
	}
	rig.Eventually(t, func() error {
		_, err := l.Server.Try("nomad job promote -detach -namespace recipes api")
		return err
	})
	l.AwaitDeployment(t, version("v2"), api.DeploymentStatusSuccessful)
	for _, node := range l.Nodes {
		awaitReach(t, node, live, "v2")
		awaitReach(t, node, canary, refused)
	}
}

func (l *virtualLab) testOneInstance(t *testing.T, group string) {
	version := func(name string) lab.Job { return recipeJob("shop", group, "sleep 1; exec "+redisServer+name) }
	// Nothing depends on how long the first deployment takes.
	first := version("v1")
	first.Group = strings.Replace(first.Group, `"10s"`, `"1s"`, 1)
	l.Run(t, first)
	address := virtualAddress(t, l.Nodes[0], "shop", recipes)
	for _, node := range l.Nodes {
		awaitReach(t, node, address, "v1")
	}
	old := l.Alloc(t, first).ID
	stopLoad := l.startLoad(t, address)
	l.Run(t, version("v2"))
	awaitOutput(t, "ready to exit", func() (string, error) { return l.Log(old), nil })
	stopLoad()
	for _, node := range l.Nodes {
		rig.Must(t, checkReach(node, address, "v2"))
	}
}
