package watch

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
)

// delayReplies makes the replies of an endpoint spend time on their way, so that
// newer ones overtake them.
func (w *world) delayReplies(endpoint string, delay time.Duration) {
	source := w.NewAgent()
	w.t.Cleanup(source.Close)
	slow := http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		reply := httptest.NewRecorder()
		source.ServeHTTP(reply, r)
		select {
		case <-time.After(delay):
		case <-r.Context().Done():
		}
		maps.Copy(out.Header(), reply.Header())
		out.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(out)
	})
	w.agent.Intercept(func(r *http.Request) http.Handler {
		if nomadtest.Endpoint(r) == endpoint {
			return slow
		}
		return nil
	})
}

func TestLateListDoesNotRemoveANewerService(t *testing.T) {
	running(t, func(w *world) {
		w.delayReplies("list", 2*time.Second)
		w.set("default/web", 1)
		w.pass(time.Second)
		w.set("default/web", 2)
		w.pass(time.Second)
		w.set("default/cache", 1)
		w.pass(10 * time.Second)
		w.expect(w.current)
	})
}

func TestLateFetchDoesNotBringBackWhatAListRemoved(t *testing.T) {
	running(t, func(w *world) {
		w.delayReplies("service", 3*time.Second)
		w.set("default/web", 1)
		w.pass(time.Millisecond)
		w.set("default/web", 0)
		w.within(2*time.Second, w.has("default/web", 0))
		w.set("default/web", 5)
		w.within(10*time.Second, w.current)
	})
}

func TestLateFetchFromBeforeARestoreIsVoid(t *testing.T) {
	running(t, func(w *world) {
		snapshot := w.Snapshot()
		w.delayReplies("service", 3*time.Second)
		w.set("default/web", 5)
		w.pass(time.Millisecond)
		w.EndStreams()
		w.pass(time.Millisecond)
		w.change(func() { w.Restore(snapshot) })
		w.pass(10 * time.Second)
		w.expect(w.current)
	})
}

func TestEventThatARestoreUndidDoesNotWaitForTheList(t *testing.T) {
	running(t, func(w *world) {
		snapshot := w.Snapshot()
		w.agent.Intercept(func(*http.Request) http.Handler {
			time.Sleep(10 * time.Millisecond)
			return nil
		})
		w.set("default/web", 5)
		w.pass(time.Millisecond)
		w.change(func() { w.Restore(snapshot) })
		w.pass(2 * time.Second)
		w.expect(w.current)
	})
}

func TestListThatDiffersAtTheSameIndexIsBelieved(t *testing.T) {
	story(t, func(w *world) {
		w.SetStream(nomadtest.StreamRefuses)
		w.startAndSettle()
		w.change(w.Wipe)
		for _, name := range []string{"default/web", "default/db", "prod/api"} {
			w.set(name, 1, "v2")
		}
		w.within(listWait+2*time.Second, w.current)
	})
}
