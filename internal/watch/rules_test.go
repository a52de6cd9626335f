package watch

import (
	"net/http"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
)

func readsAllBut(denied ...string) nomadtest.Token {
	return nomadtest.Token{ReadJob: []string{"*"}, Denied: denied}
}

func TestRuleThatReplacesTheWildcardIsNoEmptyNamespace(t *testing.T) {
	rows := map[string]struct {
		token nomadtest.Token
		// others is whether a namespace that nobody has named is known to be empty.
		others bool
		log    []string
	}{
		"an exact rule": {readsAllBut("prod"), true, []string{
			`The rule namespace "prod" in the policy "dns"`, `denies the namespace "prod"`, "Loaded", "No event stream",
		}},
		"a pattern": {readsAllBut("pr*"), false, []string{`The rule namespace "pr*"`, "reads only", "Loaded"}},
		"hidden policies": {
			nomadtest.Token{ReadJob: []string{"*"}, Denied: []string{"prod"}, RulesHidden: true}, false, []string{"reads only", "Loaded"},
		},
		"a pattern that matches the probe": {nomadtest.Token{ReadJob: []string{"default", "core*"}}, false, []string{"reads only", "Loaded"}},
	}
	for name, row := range rows {
		t.Run(name, func(t *testing.T) {
			story(t, func(w *world) {
				w.SetToken(secret, row.token)
				w.forbidFalseAbsence("prod/api")
				w.start()
				w.within(10*time.Second, w.has("default/web", 2))
				w.pass(20 * time.Minute)
				w.expect(w.covers("default", true))
				w.expect(w.covers("unheard-of", row.others))
				w.expectLog(row.log...)

				w.SetToken(secret, readsAll)
				w.within(time.Minute, w.has("prod/api", 1))
				w.expect(w.covers("unheard-of", true))
			})
		})
	}
}

func TestIdentityWatchesAnExceptedNamespaceByName(t *testing.T) {
	story(t, func(w *world) {
		w.SetToken(secret, nomadtest.Token{Identity: true, ReadJob: []string{"*"}, Denied: []string{"prod"}})
		w.forbidFalseAbsence("prod/api")
		w.startAndSettle()
		w.set("prod/api", 4)
		w.within(3*time.Second, w.has("prod/api", 4))
	})
}

func TestRuleAddedForAnEmptyNamespaceIsNoticed(t *testing.T) {
	story(t, func(w *world) {
		w.CreateNamespace("late")
		w.SetToken(secret, readsAll)
		w.startAndSettle()
		w.SetToken(secret, readsAllBut("late"))
		w.within(time.Minute, w.covers("late", false))
	})
}

func TestHiddenPoliciesAloneDoNotShrinkTheScope(t *testing.T) {
	for name, mode := range map[string]nomadtest.StreamMode{"with a stream": nomadtest.StreamWorks, "without": nomadtest.StreamRefuses} {
		t.Run(name, func(t *testing.T) {
			story(t, func(w *world) {
				w.SetToken(secret, nomadtest.Token{ReadJob: []string{"*"}, RulesHidden: true})
				w.SetStream(mode)
				w.startAndSettle()
				w.expect(w.covers("unheard-of", true))
			})
		})
	}
}

func TestFailedReadOfThePoliciesForgetsNoRule(t *testing.T) {
	story(t, func(w *world) {
		w.SetToken(secret, readsAllBut("team-*"))
		w.startAndSettle()
		w.agent.Intercept(nomadtest.Under("/v1/acl/", nomadtest.Fail(http.StatusInternalServerError, "rpc error: EOF")))
		w.pass(20 * time.Minute)
		w.expect(w.covers("team-a", false))
	})
}

func TestCheckOfPermissionsCostsTheSameForAnyNumberOfNamespaces(t *testing.T) {
	story(t, func(w *world) {
		for _, letter := range "abcdefghijklmnopqrstuvwxyz" {
			w.CreateNamespace(string(letter))
		}
		w.SetToken(secret, readsAll)
		if cost := w.cost(w.startAndSettle); cost["acl"] != 3 || cost["probe"] != 1 {
			w.t.Errorf("the requests were %v, want 3 for the policy and 1 probe", cost)
		}
	})
}

func TestClusterWithoutACLsIsAskedAboutThemOnce(t *testing.T) {
	running(t, func(w *world) {
		w.expectCost("acl", 0, func() { w.pass(time.Hour) })
	})
}
