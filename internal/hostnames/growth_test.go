package hostnames

import (
	"fmt"
	"testing"
	"time"
)

func numbered(count int) []string {
	hosts := []string{db}
	for i := range count - 1 {
		hosts = append(hosts, fmt.Sprintf("host-%d.example.test.", i))
	}
	return hosts
}

func TestARefreshThatChangesNoAddressIsNoNews(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		w.say("192.0.2.1", "")
		w.Track(web, numbered(100))
		w.after(time.Second, "[192.0.2.1]")
		held := w.Lookup(web.Namespace, db)
		w.locked(func() { clear(w.reported) })
		w.after(10*ttl, "[192.0.2.1]")
		w.locked(func() {
			if w.reported[web] != 0 {
				t.Errorf("the service was reported %d times", w.reported[web])
			}
		})
		if remaining := time.Until(held.Expires.Time()); remaining <= 0 || remaining > ttl {
			t.Errorf("the result from before the refreshes expires in %s", remaining)
		}
	})
}

func TestManyNamesShareTheRoomForAddresses(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		w.say("many", "")
		for _, step := range []struct{ names, want int }{{256, 256}, {1000, 65}, {20000, 8}, {1, 256}} {
			w.Track(web, numbered(step.names))
			time.Sleep(ttl + time.Second)
			if got := len(w.Lookup(web.Namespace, db).Addrs); got != step.want {
				t.Errorf("one of %d names has %d addresses, want %d", step.names, got, step.want)
			}
		}
	})
}
