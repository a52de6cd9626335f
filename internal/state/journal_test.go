package state

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

type testLog struct{ *testing.T }

func (l testLog) Infof(format string, args ...any)    { l.Logf(format, args...) }
func (l testLog) Warningf(format string, args ...any) { l.Errorf(format, args...) }

// running is a Saver of one store, whose records are large enough for a journal.
type running struct {
	*testing.T
	path  string
	store *catalog.Store
	stop  func()
}

func emptyStore(t *testing.T) *catalog.Store {
	return catalog.NewStore(catalog.Inputs{Hostnames: hostnames.New(hostnames.Options{}), Log: testLog{t}})
}

func startSaver(t *testing.T) *running {
	r := &running{T: t, path: filepath.Join(t.TempDir(), "state"), store: emptyStore(t)}
	r.update(registry.Update{Services: []registry.Service{serviceWith("web", 300)}})
	saver := &Saver{Path: r.path, Clusters: []Cluster{{Name: "home"}}, Stores: []*catalog.Store{r.store}, Log: testLog{t}}
	saver.Serial = func() uint32 { return uint32(r.store.Snapshot().Version) }
	ctx, cancel := context.WithCancel(t.Context())
	var saving sync.WaitGroup
	saving.Go(func() { saver.Run(ctx) })
	r.stop = func() {
		cancel()
		saving.Wait()
	}
	t.Cleanup(r.stop)
	r.update(registry.Update{})
	return r
}

func serviceWith(name string, instances int) registry.Service {
	list := make([]registry.Registration, instances)
	for i := range list {
		list[i] = registry.Registration{ID: fmt.Sprintf("%04d", i), Address: "192.0.2.1", Port: 1 + i}
	}
	return registry.Service{Key: registry.Key{Namespace: "default", Service: name}, Registrations: registry.RegistrationsOf(list...)}
}

// update returns when the change has been saved.
func (r *running) update(update registry.Update) {
	version := r.store.Snapshot().Version
	update.Status.Loaded, update.Status.Index, update.Status.Newest, update.Status.Complete = true, version, version+1, version+2
	r.store.Update(update, false)
	time.Sleep(saveGap)
	synctest.Wait()
}

func describe(dump registry.Dump) string {
	var lines []string
	for _, s := range dump.Services {
		lines = append(lines, fmt.Sprint(s.Key, s.Unread, s.StaleSince.Unix(), s.Registrations.Slice()))
	}
	slices.Sort(lines)
	return fmt.Sprint(dump.Status.Index, dump.Status.Newest, dump.Status.Complete, dump.Status.Scope, dump.Nodes, lines)
}

func (r *running) load() File {
	r.Helper()
	file, err := Load(r.path, plenty)
	if err != nil {
		r.Fatal(err)
	}
	return file
}

func (r *running) expectSaved(when string, journaled bool) {
	r.Helper()
	_, err := os.Stat(r.path + journalSuffix)
	file, snapshot := r.load(), r.store.Snapshot()
	got, want := fmt.Sprintln(file.Serial, describe(file.Clusters[0].Dump)), fmt.Sprintln(snapshot.Version, describe(snapshot.Dump()))
	if got != want || (err == nil) != journaled {
		r.Fatalf("%s: the journal gives %v\ngot  %.1000s\nwant %.1000s", when, err, got, want)
	}
}

func TestAFileAndItsJournalHoldWhatTheStoreDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random, r := rand.New(rand.NewPCG(1, 2)), startSaver(t)
		services := map[string]registry.Service{"web": serviceWith("web", 300)}
		for step := range 60 {
			name := []string{"web", "Web", "db", "DB"}[random.IntN(4)]
			s := services[name]
			s.Key = serviceWith(name, 0).Key
			set := serviceWith(name, 4).Registrations.Slice()[random.IntN(5):]
			for i := range set {
				set[i].ID = fmt.Sprintf("%04d", random.IntN(3))
			}
			s.Registrations = s.Registrations.Patch(set, []string{"0000", "0001", "0002"}[random.IntN(3):])
			s.Unread, s.StaleSince = s.Registrations.Len() == 0 && random.IntN(2) == 0, []time.Time{{}, time.Now()}[random.IntN(2)]
			services[name] = s
			r.update(registry.Update{Services: []registry.Service{s}})
			r.expectSaved(fmt.Sprint("step ", step), true)
		}
		time.Sleep(time.Hour)
		synctest.Wait()
		if status := r.load().Clusters[0].Dump.Status; status.Age() > savePeriod {
			t.Errorf("the data looks %s old", status.Age())
		}
		r.stop()
		r.expectSaved("at the end", false)
	})
}

func TestWhatAJournalCannotHoldIsWrittenWhole(t *testing.T) {
	db := []registry.Service{serviceWith("db", 2)}
	long := serviceWith("long", 1)
	long.Registrations = registry.RegistrationsOf(slices.Repeat([]registry.Registration{{Address: "192.0.2.1", Job: strings.Repeat("x", 64<<10)}}, 20)...)
	for name, change := range map[string]func(*running){
		"a node": func(r *running) { r.update(registry.Update{Nodes: []registry.Node{{ID: "n1"}}}) },
		"another scope": func(r *running) {
			r.update(registry.Update{Status: registry.Status{Scope: registry.Scope{Denied: []string{"x"}}}})
		},
		"many instances": func(r *running) {
			r.update(registry.Update{Services: []registry.Service{serviceWith("db", maxEntryItems+10)}})
		},
		"long texts":      func(r *running) { r.update(registry.Update{Services: []registry.Service{long}}) },
		"a deleted file":  func(r *running) { _ = os.Remove(r.path); r.update(registry.Update{Services: db}) },
		"an emptied file": func(r *running) { _ = os.Truncate(r.path, 0); r.update(registry.Update{Services: db}) },
		"a replaced file": func(r *running) {
			_ = cmp.Or(os.WriteFile(r.path+".copy", []byte(fixtureText(t)), 0o600), os.Rename(r.path+".copy", r.path))
			r.update(registry.Update{Services: db})
		},
		"a deleted journal": func(r *running) { _ = os.Remove(r.path + journalSuffix); r.update(registry.Update{Services: db}) },
	} {
		synctest.Test(t, func(t *testing.T) {
			r := startSaver(t)
			r.update(registry.Update{Services: []registry.Service{serviceWith("db", 1)}})
			r.expectSaved("before "+name, true)
			change(r)
			r.expectSaved(name, false)
		})
	}
}

func TestTheFileAloneIsNeverMuchOlderThanItsJournal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startSaver(t)
		r.update(registry.Update{Services: []registry.Service{serviceWith("db", 1)}})
		r.expectSaved("at first", true)
		time.Sleep(maxJournalAge + savePeriod)
		synctest.Wait()
		_ = os.Remove(r.path + journalSuffix)
		r.expectSaved("later", false)
	})
}

func TestEachClusterGetsItsOwnChangesAndThoseThatHadToWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, stores := &running{T: t, path: filepath.Join(t.TempDir(), "state")}, []*catalog.Store{emptyStore(t), emptyStore(t), emptyStore(t)}
		saver := &Saver{Path: r.path, Clusters: []Cluster{{Name: "home"}, {Name: "not loaded"}, {Name: "far"}}, Serial: func() uint32 { return 1 }, Log: testLog{t}}
		subscription := catalog.Subscribe(stores...)
		defer subscription.Close()
		put := func(store int, service registry.Service, nodes ...registry.Node) {
			stores[store].Update(registry.Update{Status: registry.Status{Loaded: true}, Services: []registry.Service{service}, Nodes: nodes}, false)
		}
		expect := func(when string, saved, journaled bool) {
			t.Helper()
			snapshots, changed := subscription.Take()
			upToDate := saver.saveIfDue(snapshots, changed, false)
			got := convert(r.load().Clusters, func(c Cluster) string { return describe(c.Dump) })
			same := slices.Equal(got, []string{describe(snapshots[0].Dump()), describe(snapshots[2].Dump())})
			if _, err := os.Stat(r.path + journalSuffix); upToDate != saved || same != saved || (err == nil) != journaled {
				t.Fatalf("%s: reported as saved %t, saved %t, and the journal gives %v", when, upToDate, same, err)
			}
		}
		put(0, serviceWith("web", 300))
		put(2, serviceWith("web", 1))
		expect("at first", true, false)
		put(0, serviceWith("db", 1))
		put(2, serviceWith("web", 2))
		expect("after a change to each", true, true)

		saver.wholeAt = time.Now().Add(savePeriod)
		put(2, serviceWith("db", 3), registry.Node{ID: "n1"})
		expect("while the file waits its turn", false, true)
		put(0, serviceWith("db", 2))
		expect("after one more change", false, true)
		time.Sleep(savePeriod)
		expect("at its turn", true, false)
	})
}

func TestAJournalCountsUpToItsFirstFault(t *testing.T) {
	// Like the state file that it belongs to, it must never be changed.
	const fixtureJournal = "testdata/version1.journal"
	whole, err := os.ReadFile(fixtureJournal)
	if err != nil {
		t.Fatal(err)
	}
	text := string(whole)
	const first, second = "default/web:8080,8081 prod/db:", "default/web:8081 prod/db:5432"
	for name, row := range map[string]struct {
		journal, want string
		index         uint64
	}{
		"as written":        {text, second, 44},
		"through an editor": {"\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), second, 44},
		"cut short":         {text[:len(text)-20], first, 43},
		"one digit":         {strings.Replace(text, "5432", "5433", 1), first, 43},
		"of another file":   {strings.SplitAfter(text, "\n")[1], "default/web:8080 prod/db:", 42},
	} {
		path := filepath.Join(t.TempDir(), "state")
		if err := cmp.Or(os.WriteFile(path, []byte(fixtureText(t)), 0o600), os.WriteFile(path+journalSuffix, []byte(row.journal), 0o600)); err != nil {
			t.Fatal(err)
		}
		dump := (&running{T: t, path: path}).load().Clusters[0].Dump
		var got []string
		for _, s := range dump.Services {
			ports := convert(s.Registrations.Slice(), func(r registry.Registration) string { return fmt.Sprint(r.Port) })
			got = append(got, s.Key.Namespace+"/"+s.Key.Service+":"+strings.Join(ports, ","))
		}
		if strings.Join(got, " ") != row.want || dump.Status.Index != row.index {
			t.Errorf("%s: got %q at the index %d", name, got, dump.Status.Index)
		}
	}
}

func TestAJournalAddsNothingToAServiceThatDidNotFit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startSaver(t)
		r.update(registry.Update{Services: []registry.Service{serviceWith("web", 301)}})
		file, err := Load(r.path, serviceWith("web", 290).Size())
		if err != nil || len(file.Clusters[0].Dump.Services) > 0 || file.Clusters[0].Dump.Status.Scope.Covers("default") {
			t.Errorf("got %+v, %v", file, err)
		}
	})
}
