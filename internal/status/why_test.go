package status_test

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/status"
)

func (w *world) why(name string, asker status.Asker) string {
	w.t.Helper()
	e, err := w.Why(name+".", asker)
	if err != nil {
		w.t.Fatalf("%s: %v", name, err)
	}
	return strings.Join(e.Lines(), "\n") + "\n"
}

func TestWhySaysWhereSinceWhenAndHowWellAnInstanceIsChecked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, failed := newWorld(t), failing
		failed.Since, failed.ResultAt = time.Now().Add(-time.Hour), time.Now()
		w.check(failed, "10.0.0.1")
		w.check(registry.Withholding{ResultAt: time.Now().Add(-3 * time.Minute)}, "10.0.0.2")
		w.check(registry.Withholding{Unchecked: true}, "10.0.0.3")
		w.check(registry.Withholding{Reason: "its node is silent", Doubt: true}, "10.0.0.4")
		w.put(service("shop/web", "10.0.0.2", "10.0.0.3", "10.0.0.1"), service("shop/last", "10.0.0.4"))
		const rest = " port=80 job=web alloc=aaaaaaaa-1 node=worker-1 "
		want := "read as service=web namespace=shop\nresult=NOERROR\n" +
			"address=10.0.0.1" + rest + "since=1999-12-31T23:00:00Z datacenter=dc1 cluster=home: withheld: a check is failing, says node worker-1: homepage\n" +
			"address=10.0.0.2" + rest + "checks=old result_age=3m0s datacenter=dc1 cluster=home: served\n" +
			"address=10.0.0.3" + rest + "checks=none datacenter=dc1 cluster=home: served\n"
		if got := w.why("web.service.shop.nomad", status.Asker{}); got != want {
			t.Errorf("got\n%swant\n%s", got, want)
		}
		wantText(t, w.why("last.service.shop.nomad", status.Asker{}), ": served, but only for want of another: its node is silent")
	})
}

func TestATaskLearnsNothingOfAnotherNamespace(t *testing.T) {
	w, task := newWorld(t, "consul_zone consul *", "node_names"), status.Asker{Namespace: "shop", Confined: true}
	w.ShortNames = true
	w.put(service("shop/db", "10.0.0.1"), service("shops/db", "10.7.7.1"), service("bank/db", "10.7.7.2"), service("bank/ledger", "10.7.7.3"), service("bank/shop", "10.7.7.4"))
	for name, want := range map[string]string{
		"db": "10.0.0.1", "db.service.shop.nomad": "10.0.0.1", "db.service.consul": "10.0.0.1", "db.job.shop.nomad": "10.0.0.1",
		"dbb": "close spelling exists: db", "ledger": "result=NXDOMAIN", "ledger.service.shop.nomad": "result=NXDOMAIN",
	} {
		text := w.why(name, task)
		if wantText(t, text, want); strings.Contains(text, "bank") || strings.Contains(text, "shops") || strings.Contains(text, "10.7.7.") || strings.Contains(text, "exists: ledger") {
			t.Errorf("%s tells of another namespace:\n%s", name, text)
		}
	}
	if text := w.why("db", status.Asker{Namespace: "bnk", Confined: true}); strings.Contains(text, "bank") {
		t.Errorf("a namespace without services hears of another:\n%s", text)
	}
	wantText(t, w.why("ledger", status.Asker{Namespace: "shop"}), "ledger exists in the namespace bank")

	for _, name := range []string{"db.service.bank.nomad", "none.service.bank.nomad", "db.service.none.nomad", "db.service.nomad", "worker-1.node.nomad", "10-7-7-2-80.addr.nomad",
		"bank.nomad", "nobank.nomad", "ledger.service.consul", "nothing.service.consul"} {
		if _, err := w.Why(name+".", task); !errors.Is(err, status.ErrForeign) {
			t.Errorf("%s: got %v, want a refusal", name, err)
		}
	}
	if _, err := w.Why("db.", status.Asker{Namespace: "SHOP", Confined: true}); !errors.Is(err, status.ErrForeign) {
		t.Errorf("a namespace that differs only in case: got %v, want a refusal", err)
	}
}

func TestWhyCoversNamesThatAreNotInTheRegistry(t *testing.T) {
	w := newWorld(t)
	w.put(service("default/db", "10.0.0.1"), service("default/web", "10.0.0.2"))
	w.Hosts = func(name string) []netip.Addr {
		return map[string][]netip.Addr{"db.service.nomad.": {netip.MustParseAddr("192.0.2.7")}}[name]
	}
	if text := w.why("db.service.nomad", status.Asker{}); !strings.Contains(text, "hosts gives the address 192.0.2.7") || strings.Contains(text, "10.0.0.1") {
		t.Errorf("hosts does not win in:\n%s", text)
	}
	wantText(t, w.why("example.test", status.Asker{}), "read as a name outside nomad.", "result depends on the resolver")
	wantText(t, w.why("web", status.Asker{}), "lacks the option short_names: the service's full name is web.service.default.nomad")
	w.ShortNames = true
	wantText(t, w.why("web", status.Asker{}), "result=NOERROR", "that is for a task in default")
}

func TestATaskThatKeepsAskingHoldsUpOnlyItsOwnNamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, answered := newWorld(t), 0
		for range 100 {
			if _, err := w.Why("db.service.shop.nomad.", status.Asker{Namespace: "shop", Confined: true}); !errors.Is(err, status.ErrBusy) {
				answered++
			}
		}
		if answered != 30 {
			t.Errorf("%d were answered, want the burst of 30", answered)
		}
		w.why("db.service.bank.nomad", status.Asker{Namespace: "bank", Confined: true})
		w.why("db.service.shop.nomad", status.Asker{Namespace: "shop"})
	})
}
