package lifecycle

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
)

type recordedWriter struct {
	name   string
	events *[]string
}

func (w *recordedWriter) note(event string) { *w.events = append(*w.events, w.name+" "+event) }

func (w *recordedWriter) Run(ctx context.Context) {
	w.note("runs")
	<-ctx.Done()
	w.note("returns")
}

func TestWritersOfOneKeyRunOneAtATime(t *testing.T) {
	for steps, want := range map[string]string{
		"+a -a":             "a runs, a returns, a releases",
		"+a +b -a -b":       "a runs, a returns, b inherits from a, b runs, b returns, b releases",
		"+a +b -b -a":       "a runs, a returns, a releases",
		"+a +b -b +c -a -c": "a runs, a returns, c inherits from a, c runs, c returns, c releases",
		"+a -a +b -b":       "a runs, a returns, a releases, b runs, b returns, b releases",
		// A generation that fails to build is stopped without a start.
		"?a -a":       "",
		"+a ?b -b -a": "a runs, a returns, a releases",
	} {
		synctest.Test(t, func(t *testing.T) {
			var events []string
			writers := exclusive[string, *recordedWriter]{
				inherit: func(successor, predecessor *recordedWriter) { successor.note("inherits from " + predecessor.name) },
				release: func(last *recordedWriter) { last.note("releases") },
			}
			parts := map[string]part{}
			for step := range strings.FieldsSeq(steps) {
				action, name := step[0], step[1:]
				if action == '-' {
					parts[name].stop()
				} else {
					g := &Generation{}
					writers.add(g, "key", &recordedWriter{name, &events})
					parts[name] = g.parts[0]
				}
				if action == '+' {
					parts[name].start()
				}
				synctest.Wait()
			}
			if got := strings.Join(events, ", "); got != want || len(writers.queues) > 0 {
				t.Errorf("%s:\n got %s, and %d queues\nwant %s", steps, got, len(writers.queues), want)
			}
		})
	}
}

func TestSharedPartRunsOnceAndUntilItsLastUserStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events []string
		w, s := &recordedWriter{"it", &events}, &shared{}
		s.add(w.Run)
		s.closers = append(s.closers, func() { w.note("is closed") })
		var old, next Generation
		for _, g := range []*Generation{&old, &next} {
			g.use(s)
			g.parts[0].start()
		}
		synctest.Wait()
		old.stop()
		w.note("outlives the first")
		next.stop()
		if want := []string{"it runs", "it outlives the first", "it returns", "it is closed"}; !slices.Equal(events, want) {
			t.Errorf("got %q, want %q", events, want)
		}
	})
}
