package cloudflare

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/publish/cloudflare/cloudflaretest"
	"github.com/corednsnomad/coredns-nomad/internal/publish/publishtest"
)

const (
	zone = "example.test."
	www  = "www." + zone
)

type fixture struct {
	*testing.T
	*cloudflaretest.Server
	history publishtest.Primary
}

func withFake(t *testing.T, test func(*fixture)) {
	t.Setenv("CLOUDFLARE_BASE_URL", "http://127.0.0.1:1"+cloudflaretest.BasePath+"/")
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t}
		f.Server = cloudflaretest.New(zone, &f.history)
		test(f)
	})
}

// client calls before, if there is one, ahead of each request.
func (f *fixture) client(keyText string, before func(*http.Request)) *Client {
	keyFile := filepath.Join(f.TempDir(), "key")
	if err := os.WriteFile(keyFile, []byte(keyText), 0o600); err != nil {
		f.Fatal(err)
	}
	c := New(zone, cloudflaretest.ZoneID, keyFile)
	c.Transport = publishtest.Transport(func(request *http.Request) (*http.Response, error) {
		if before != nil {
			before(request)
		}
		return publishtest.InMemory(f.Server)(request)
	})
	return c
}

func create(name string, ttl uint32, data ...string) publish.Update {
	old := publish.RRset{Name: name, Type: publish.A}
	return publish.Update{Conditions: []publish.RRset{old}, Changes: []publish.Change{{Old: old, New: publish.RRset{Name: name, Type: publish.A, TTL: ttl, Data: data}}}}
}

func (f *fixture) addHosts(count int) {
	f.Quota += count
	for i := range count {
		f.Add(fmt.Sprintf("host-%05d.%s A 192.0.2.1", i, zone))
	}
}

func TestConforms(t *testing.T) {
	withFake(t, func(f *fixture) { publishtest.Conform(f.T, f.client(cloudflaretest.Token, nil), zone) })
	withFake(t, func(f *fixture) {
		// So many pages that it asks for each name instead.
		c := f.client(cloudflaretest.Token, nil)
		c.pages = 100
		publishtest.Conform(f.T, c, zone)
	})
}

func TestLockHoldsTheConditionsUntilTheBatch(t *testing.T) {
	for _, hasLock := range []bool{false, true} {
		for rivalsName, want := range map[string]error{www: publish.ErrConflict, "api." + zone: nil} {
			withFake(t, func(f *fixture) {
				rival, hasRaced := f.client(cloudflaretest.Token, nil), false
				write := func(name string) {
					if err := rival.Write(f.Context(), create(name, 60, "192.0.2.2")); err != nil {
						f.Error(err)
					}
				}
				if hasLock {
					write("first." + zone)
				}
				err := f.client(cloudflaretest.Token, func(request *http.Request) {
					if request.Method == http.MethodPost && !hasRaced {
						hasRaced = true
						write(rivalsName)
					}
				}).Write(f.Context(), create(www, 60, "192.0.2.1"))
				if got := f.history.Get(www, publish.A).Data; !errors.Is(err, want) || len(got) != 1 {
					f.Errorf("with a lock: %t, and a rival at %s: got %v and %q", hasLock, rivalsName, err, got)
				}
			})
		}
	}
}

func TestListingNoticesAChangeBetweenPages(t *testing.T) {
	withFake(t, func(f *fixture) {
		f.addHosts(perPage + 1)
		last := fmt.Sprintf("host-%05d.%s", perPage, zone)
		query := publish.Query{Names: map[string]struct{}{last: {}, www: {}}}
		for _, want := range []error{publish.ErrConflict, nil} {
			var got publishtest.Recorder
			err := f.client(cloudflaretest.Token, func(request *http.Request) {
				if want != nil && request.URL.Query().Get("page") == "2" {
					f.Add("a." + zone + " A 192.0.2.1")
				}
			}).Read(f.Context(), query, &got)
			if !errors.Is(err, want) || err == nil && len(got.Records) != 1 {
				f.Errorf("got %v and %v, want %v", got.Records, err, want)
			}
		}
	})
}

func TestRefusalNamesItsCause(t *testing.T) {
	withFake(t, func(f *fixture) {
		c := f.client(cloudflaretest.Token, nil)
		f.Quota = 2
		f.Add("proxied." + zone + " AAAA proxied")
		if err := c.Write(f.Context(), create("proxied."+zone, 60, "192.0.2.1")); !errors.Is(err, publish.ErrConflict) {
			f.Errorf("beside a proxied record: got %v", err)
		}
		for want, update := range map[string]publish.Update{"TTL must be": create(www, 30, "192.0.2.1"), "quota": create(www, 60, "192.0.2.1")} {
			if err := c.Write(f.Context(), update); !errors.Is(err, publish.ErrRefused) || !strings.Contains(err.Error(), want) {
				f.Errorf("got %v, want %q", err, want)
			}
		}
	})
}

func TestTokenAsPeopleSaveIt(t *testing.T) {
	const token = cloudflaretest.Token
	withFake(t, func(f *fixture) {
		for text, want := range map[string]string{
			"\ufeff# for Nomad\r\n\t" + token + "\u00a0# expires in May\r\n": "",
			"\n":                    "expected one API token",
			token + "\n" + token:    "expected one API token",
			`{"t":"` + token + `"}`: "expected one API token",
			token + "x":             "check that the token is valid",
		} {
			err := f.client(text, nil).Read(f.Context(), publish.Query{}, &publishtest.Recorder{})
			if want == "" && err == nil {
				continue
			}
			if !errors.Is(err, publish.ErrKey) || want == "" || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), token) {
				f.Errorf("%q: got %v, want %q", text, err, want)
			}
		}
	})
}

func TestReplyThatIsNoListIsNoEmptyZone(t *testing.T) {
	for body, status := range map[string]int{
		"<html>Bad gateway</html>": 502, `{"success":true,"result":[{"name":`: 200, `{"success":false,"result":[]}`: 200,
		`{"success":true,"result":null}`: 200, `{"success":true,"result":[]}`: 302,
	} {
		withFake(t, func(f *fixture) {
			c := f.client(cloudflaretest.Token, nil)
			c.zoneChecked, c.Transport = true, publishtest.InMemory(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(status)
				fmt.Fprint(w, body)
			}))
			if c.Read(f.Context(), publish.Query{Below: zone}, &publishtest.Recorder{}) == nil {
				f.Errorf("%d %s is taken for a listing", status, body)
			}
		})
	}
}
