package nomadapi

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const secret = "5ecre7-0000-4000-8000-70ce70ce70ce"

var web = registry.Key{Namespace: "default", Service: "web"}

func newClient(t *testing.T, connection Connection, options Options) *Client {
	t.Helper()
	client, err := New(connection, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

// answeredBy returns a client whose every request goes to the handler, in memory.
func answeredBy(t *testing.T, handler http.Handler, connection Connection) *Client {
	t.Helper()
	cluster := nomadtest.NewCluster()
	agent := cluster.NewAgent()
	t.Cleanup(agent.Close)
	agent.Intercept(nomadtest.Under("/", handler))
	connection.Addresses = []string{agent.URL}
	return newClient(t, connection, Options{Dial: cluster.Dial})
}

func list(t *testing.T, client *Client) error {
	_, _, err := client.List(t.Context(), AllNamespaces, registry.Selection{}, Read{})
	return err
}

func TestFailuresAreClassifiedAndNeverShowTheToken(t *testing.T) {
	withIndex := func(index string) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Nomad-Index", index)
			_, _ = io.WriteString(w, "[]")
		})
	}
	rows := map[string]struct {
		reply http.Handler
		want  Fault
	}{
		"403":                       {nomadtest.Fail(403, "Permission denied"), Denied},
		"401 from the Task API":     {nomadtest.Fail(401, "Unauthorized"), Denied},
		"500 from the Task API":     {nomadtest.Fail(500, "Server error authenticating request"), Unverified},
		"an expired token":          {nomadtest.Fail(500, "rpc error: ACL token expired"), Denied},
		"404":                       {http.NotFoundHandler(), NotFound},
		"429":                       {nomadtest.Throttle, Throttled},
		"no leader":                 {nomadtest.Fail(500, "No cluster leader"), NoLeader},
		"an unknown region":         {nomadtest.Fail(500, "No path to region"), ServerError},
		"a redirect":                {http.RedirectHandler("/v1/services", http.StatusFound), ServerError},
		"the token echoed":          {nomadtest.Fail(502, "bad "+secret+"\n"+secret), ServerError},
		"the token at the cut":      {nomadtest.Fail(502, strings.Repeat("x", maxDetail-20)+secret), ServerError},
		"no reply":                  {nomadtest.Hang, Timeout},
		"cut off":                   {nomadtest.CutOff, Unreachable},
		"announced above the limit": {nomadtest.Oversize, TooLarge},
		"index 0":                   {withIndex("0"), NoIndex},
		"no index":                  {withIndex(""), Malformed},
		"no body":                   {nomadtest.Body(""), Malformed},
		"HTML":                      {nomadtest.Body("<html>"), Malformed},
		"null":                      {nomadtest.Body("null"), Malformed},
		"an object":                 {nomadtest.Body("{}"), Malformed},
		"text after the list":       {nomadtest.Body("[]x"), Malformed},
		"a null row":                {nomadtest.Body("[null]"), Malformed},
		"a null service":            {nomadtest.Body(`[{"Namespace": "a", "Services": [null]}]`), Malformed},
	}
	for name, row := range rows {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client := answeredBy(t, row.reply, Connection{Token: secret})
				_, _, getErr := client.Get(t.Context(), web, "", Read{})
				for _, err := range []error{list(t, client), getErr} {
					if FaultOf(err) != row.want {
						t.Fatalf("got %q (%v), want %q", FaultOf(err), err, row.want)
					}
					if text := err.Error(); strings.Contains(text, secret[:6]) || strings.Contains(text, "\n") {
						t.Errorf("the error %q has the token or a line break", text)
					}
				}
			})
		})
	}
}

func TestEndlessReplyIsRefusedAtTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		chunk := []byte(strings.Repeat(" ", 1<<20))
		client := answeredBy(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			for err := error(nil); err == nil; {
				_, err = w.Write(chunk)
			}
		}), Connection{})
		for _, err := range []error{list(t, client), client.Events(t.Context(), AllNamespaces, 1, func(Frame) {})} {
			if FaultOf(err) != TooLarge || !strings.Contains(err.Error(), "64 KiB") {
				t.Errorf("got %v, want an error that states the limit", err)
			}
		}
	})
}

func TestBlockingQueryHasADeadlineOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		_, _, err := answeredBy(t, nomadtest.Hang, Connection{}).List(t.Context(), "a", registry.Selection{}, Read{After: 7, Wait: 16 * time.Second})
		if took := time.Since(start); FaultOf(err) != Timeout || took != 17*time.Second+replyTimeout {
			t.Errorf("got %v after %v, want a timeout after the wait, Nomad's jitter and replyTimeout", err, took)
		}
	})
}

func TestListingsCompareEqualInAnyOrderOfTags(t *testing.T) {
	var reply http.Handler
	client := answeredBy(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { reply.ServeHTTP(w, r) }), Connection{})
	read := func(tags string) uint64 {
		reply = nomadtest.Body(`[{"Namespace": "default", "Services": [{"ServiceName": "web", "Tags": ` + tags + `}]}]`)
		listing, _, err := client.List(t.Context(), AllNamespaces, registry.Selection{}, Read{})
		if err != nil {
			t.Fatal(err)
		}
		return listing["default"]["web"]
	}
	if ab := read(`["a", "b"]`); ab != read(`["b", "a"]`) || ab == read(`["ab"]`) {
		t.Errorf("the tags a and b read as %x", ab)
	}
}

func TestRequestCarriesRegionCredentialsAndPathPrefix(t *testing.T) {
	requests := make(chan *http.Request, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests <- r
		http.NotFound(w, r)
	}))
	defer server.Close()
	address := strings.Replace(server.URL, "//", "//ops:hunter2@", 1) + "/nomad/"
	client := newClient(t, Connection{Addresses: []string{address}, Region: "eu&x=1", Token: secret}, Options{})
	_, _, err := client.Get(t.Context(), web, `"a" in Tags`, Read{Stale: true})

	r := <-requests
	if want := "/nomad/v1/service/web?filter=%22a%22+in+Tags&namespace=default&region=eu%26x%3D1&stale="; r.RequestURI != want {
		t.Errorf("asked for %s, want %s", r.RequestURI, want)
	}
	if user, password, _ := r.BasicAuth(); user != "ops" || password != "hunter2" || r.Header.Get("X-Nomad-Token") != secret {
		t.Errorf("the headers are %v", r.Header)
	}
	if strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the password shows in %q", err)
	}
}

func TestUnixSocketIsFoundAgainAfterItWasGone(t *testing.T) {
	dir, err := os.MkdirTemp("", "api") // t.TempDir may be too long for a socket.
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "api.sock")
	client := newClient(t, Connection{Addresses: []string{"unix://" + path}}, Options{})
	for range 2 {
		if err := list(t, client); FaultOf(err) != Unreachable || !strings.Contains(err.Error(), path) {
			t.Fatalf("with no socket: got %v, want an error that names it", err)
		}
		listener, err := net.Listen("unix", path)
		if err != nil {
			t.Fatal(err)
		}
		server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: nomadtest.Body("[]")}}
		server.Start()
		err = list(t, client)
		if server.Close(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestSeveralFailuresOfOneAgentMoveOnOnlyOnce(t *testing.T) {
	cluster := nomadtest.NewCluster()
	bad, good := cluster.NewAgent(), cluster.NewAgent()
	defer good.Close()
	bad.Close()
	var seen []Fault
	client := newClient(t, Connection{Addresses: []string{bad.URL, good.URL}},
		Options{Dial: cluster.Dial, Observe: func(_ string, fault Fault) { seen = append(seen, fault) }})
	for _, err := range []error{list(t, client), list(t, client)} {
		client.Avoid(err)
	}
	if err := list(t, client); !slices.Equal(seen, []Fault{Unreachable, Unreachable, ""}) {
		t.Errorf("observed %q, with the last error %v", seen, err)
	}
}

func TestEventStreamEndsWhenItIsSilent(t *testing.T) {
	rows := map[string]struct {
		sent   string
		frames int
		after  time.Duration
	}{
		"from the start":    {"", 0, greetingTimeout},
		"after a heartbeat": {"{}\r\n\n", 1, silenceTimeout},
	}
	for name, row := range rows {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client := answeredBy(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					_, _ = io.WriteString(w, row.sent)
					_ = http.NewResponseController(w).Flush()
					<-r.Context().Done()
				}), Connection{})
				start, frames := time.Now(), 0
				err := client.Events(t.Context(), AllNamespaces, 1, func(Frame) { frames++ })
				if took := time.Since(start); FaultOf(err) != Timeout || took != row.after || frames != row.frames {
					t.Errorf("got %v after %v and %d frames, want a timeout after %v and %d", err, took, frames, row.after, row.frames)
				}
			})
		})
	}
}

func TestCanceledRequestIsNotBlamedOnNomad(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	client := answeredBy(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	}), Connection{})
	if _, _, err := client.List(ctx, AllNamespaces, registry.Selection{}, Read{}); FaultOf(err) != Canceled {
		t.Errorf("got %v, want it canceled", err)
	}
}

func TestChecksAreSortedAndNullIsNone(t *testing.T) {
	checks := func(alloc, body string) ([]registry.Check, error) {
		return answeredBy(t, nomadtest.Body(body), Connection{}).Checks(t.Context(), "default", alloc)
	}
	got, err := checks("a1", `{"y": {"ID": "y", "Status": "failure"}, "x": {"ID": "x", "Service": "web"}}`)
	if err != nil || len(got) != 2 || got[0].Service != "web" || got[1].Status != "failure" {
		t.Errorf("got %+v, %v", got, err)
	}
	if got, err := checks("a1", "null"); err != nil || len(got) != 0 {
		t.Errorf("for null: got %+v, %v", got, err)
	}
	if _, err := checks("../a1", "null"); FaultOf(err) != Malformed {
		t.Errorf("for an ID that would change the path: got %v", err)
	}
}
