package status_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/status"
)

func TestThePageAnswersOnlyItsClientsAndItsOwnNames(t *testing.T) {
	w := newWorld(t)
	for request, want := range map[[3]string]int{
		{"GET", "127.0.0.1:8053", "127.0.0.1:1"}:            http.StatusOK,
		{"HEAD", "[::1]:8053", "[::ffff:127.0.0.1]:1"}:      http.StatusOK,
		{"GET", "LocalHost", "[::1]:1"}:                     http.StatusOK,
		{"GET", "worker-1.node.nomad.:8053", "127.0.0.1:1"}: http.StatusOK,
		{"GET", "127.0.0.1:8053", "10.0.0.1:1"}:             http.StatusForbidden,
		{"GET", "example.test:8053", "127.0.0.1:1"}:         http.StatusForbidden,
		{"GET", "nomad.example.test", "127.0.0.1:1"}:        http.StatusForbidden,
		{"GET", "", "127.0.0.1:1"}:                          http.StatusForbidden,
		{"POST", "127.0.0.1:8053", "127.0.0.1:1"}:           http.StatusMethodNotAllowed,
	} {
		for _, path := range []string{"/", "/api/v1/cluster", "/style.css"} {
			reply := w.request(request[0], request[1], request[2], path)
			if reply.Code != want || want != http.StatusOK && strings.Contains(reply.Body.String(), "worker-1") {
				t.Errorf("%q %s: got %d %q, want %d", request, path, reply.Code, reply.Body, want)
			}
			wantText(t, reply.Header().Get("Content-Security-Policy"), "default-src 'none'", "frame-ancestors 'none'")
		}
	}
}

func TestPagesListEveryServiceOnceInBothDirections(t *testing.T) {
	w := newWorld(t)
	w.put(slices.Concat(services("a", 13, "10.0.0.1"), services("b", 10, "10.0.0.1"))...)
	var pages []status.ServiceList
	var seen []string
	for from := ""; from != "" || pages == nil; from = pages[len(pages)-1].Next {
		page := getJSON[status.ServiceList](w, "services?limit=5&from="+url.QueryEscape(from))
		if page.Offset != len(seen) || page.Total != 23 {
			t.Fatalf("after %d services comes %+v", len(seen), page)
		}
		for _, s := range page.Items {
			seen = append(seen, s.Name+"/"+s.Namespace)
		}
		pages = append(pages, page)
	}
	if !slices.IsSorted(seen) || len(slices.Compact(seen)) != 23 {
		t.Errorf("got %q", seen)
	}
	for i, page := range pages[1:] {
		if back := getJSON[status.ServiceList](w, "services?limit=5&from="+url.QueryEscape(page.Previous)); back.Offset != pages[i].Offset {
			t.Errorf("the page before %d starts at %d", page.Offset, back.Offset)
		}
	}
	wantText(t, w.get("/?limit=5&from=a/s00005", http.StatusOK), "11–15 of 23", `rel="prev"`, `rel="next"`)
}

func TestFiltersPickServices(t *testing.T) {
	w := newWorld(t)
	w.check(failing, "10.0.0.1")
	w.put(service("Shop/Cart", "10.0.0.1"), service("Shop/web", "10.0.0.1", "10.0.0.2"), service("blog/web", "10.0.0.2"), service("blog/worker", ""),
		registry.Service{Key: registry.Key{Namespace: "blog", Service: "unread"}, Unread: true})
	for query, want := range map[string]string{
		"namespace=*":    "shop/cart down, blog/unread unknown, blog/web healthy, shop/web degraded, blog/worker unusable",
		"namespace=SHOP": "shop/cart down, shop/web degraded",
		"search=+AR+":    "shop/cart down",
		"state=Degraded": "shop/web degraded",
		"search=nothing": "",
	} {
		var got []string
		for _, s := range getJSON[status.ServiceList](w, "services?"+query).Items {
			got = append(got, fmt.Sprintf("%s/%s %s", s.Namespace, s.Name, s.State))
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("%s: got %q, want %q", query, got, want)
		}
	}
	wantText(t, w.get("/api/v1/services?search=nothing", http.StatusOK), `"items":[]`)
}

func TestALargeServiceShowsItsFailingInstancesFirstAndEachShare(t *testing.T) {
	w := newWorld(t)
	var addresses []string
	for i := range 250 {
		addresses = append(addresses, fmt.Sprint("10.0.0.", i+1))
	}
	weighted := service("shop/db", "10.0.1.1", "10.0.1.2", "10.0.1.3")
	weighted.Registrations.At(0).Tags, weighted.Registrations.At(2).Tags = []string{"dns.weight=3"}, []string{"dns.priority=2"}
	w.check(failing, "10.0.0.250")
	w.put(service("shop/web", addresses...), weighted)
	first, last := getJSON[status.ServiceDetail](w, "services/shop/web").Instances, getJSON[status.ServiceDetail](w, "services/shop/web?offset=200").Instances
	if i := first.Items[0]; i.Check != "homepage" || i.NodeName != "worker-1" || len(first.Items) != 100 || len(last.Items) != 50 || last.Total != 250 {
		t.Errorf("the first is %+v, and the pages have %d and %d", i, len(first.Items), len(last.Items))
	}
	wantText(t, w.get("/services/shop/web?offset=100", http.StatusOK), "101–200 of 250", `href="?offset=0"`, `href="?offset=200"`)
	for n, i := range getJSON[status.ServiceDetail](w, "services/SHOP/db").Instances.Items {
		if want := []float64{0.75, 0.25, 0}[n]; i.Share != want {
			t.Errorf("%s has the share %v, want %v", i.Address, i.Share, want)
		}
	}
}

func TestMistakesAreNamedOnThePageAndInTheAPI(t *testing.T) {
	w := newWorld(t)
	for _, row := range []struct {
		page, api string
		code      int
		want      string
	}{
		{"/?state=ill", "services?state=ill", http.StatusBadRequest, "expected one of [down degraded unusable unknown healthy]"},
		{"/?limit=501", "services?limit=501", http.StatusBadRequest, "expected a number from 1 to 500"},
		{"/?cluster=eu", "services?cluster=eu", http.StatusNotFound, "is no cluster"},
		{"/services/shop/web", "services/shop/web", http.StatusNotFound, "is no service"},
		{"/services/shop/web?offset=-1", "services/shop/web?offset=-1", http.StatusBadRequest, "expected a number from 0"},
		{"/why?name=a..b", "why", http.StatusBadRequest, "no DNS name"},
		{"/why?name=db&namespace=a+b", "why?name=db&namespace=*", http.StatusBadRequest, "expected the name of one namespace"},
		{"/nodes", "nodes", http.StatusNotFound, "is no page at"},
	} {
		wantText(t, w.get(row.page, row.code), "</html>", row.want)
		wantText(t, w.get("/api/v1/"+row.api, row.code), `{"error":`, row.want)
	}
	for _, pasted := range []string{" DB.service.nomad. ", "_why.db.service.nomad", "db.service.nomad:5432", "postgres://app:secret@db.service.nomad:5432/shop"} {
		if got := getJSON[status.Explanation](w, "why?name="+url.QueryEscape(pasted)).Name; got != "db.service.nomad" {
			t.Errorf("%q is read as %q", pasted, got)
		}
	}
}

func TestWithoutDataThePageDeniesNothing(t *testing.T) {
	w := newWorld(t)
	wantText(t, w.get("/", http.StatusOK), "Nothing is wrong", "No service is registered yet")
	w.store.Update(registry.Update{Status: registry.Status{Problem: "Nomad is unreachable", LastError: "connection refused"}}, false)
	wantText(t, w.get("/", http.StatusOK), "Nothing is loaded from Nomad", "Nomad is unreachable: connection refused", "No service is known")
	wantText(t, w.get("/services/shop/web", http.StatusServiceUnavailable), "cannot tell: nothing loaded yet")
	wantText(t, w.get("/why?name=web.service.nomad", http.StatusOK), "cannot be answered")
	wantText(t, w.get("/cluster", http.StatusOK), "Loading")
}

func TestProblemsComeWorstFirstAndOnlySoMany(t *testing.T) {
	w := newWorld(t)
	w.check(failing, "10.0.0.1")
	w.put(append(services("shop", 30, "10.0.0.1"), service("shop/api", "10.0.0.1", "10.0.0.2"), service("shop/fine", "10.0.0.2"))...)
	problems := getJSON[status.Overview](w, "problems").Items
	if len(problems) != 10 || problems[0].Title != "s00000 has no healthy instance" || problems[8].Title != "And 22 more down" || problems[9].Title != "api has 1 of 2 instances healthy" {
		t.Errorf("got %+v", problems)
	}
}

func TestTextFromJobsStaysTextAndTagsStayHidden(t *testing.T) {
	recording(t, func(w *world) {
		const odd = "<img src=x>\x1b[2J\u202e\xff"
		named := service("shop/web", "10.0.0.1", odd)
		named.Registrations.At(0).Job, named.Registrations.At(0).Datacenter = odd, strings.Repeat(odd, 1000)
		w.check(registry.Withholding{Reason: "a check is failing: " + odd, Check: odd}, "10.0.0.1")
		w.put(named, service("shop/"+odd, "10.0.0.2"))
		time.Sleep(time.Second)
		for _, path := range []string{
			"/", "/?search=" + url.QueryEscape("<img src=x>"), "/services/shop/web", "/services/shop/" + url.PathEscape(odd), "/why?name=web.service.shop.nomad",
			"/api/v1/services", "/api/v1/problems", "/api/v1/services/shop/web", "/api/v1/why?name=web.service.shop.nomad",
		} {
			body := w.get(path, http.StatusOK)
			isMarkup := !strings.HasPrefix(path, "/api") && strings.Contains(body, "<img src=x")
			if !strings.Contains(body, "img src=x") || isMarkup || strings.ContainsAny(body, "\x1b\u202e") || strings.Contains(body, `\u001b`) || strings.Contains(body, privateTag) || len(body) > 20<<10 {
				t.Errorf("%s:\n%s", path, body)
			}
		}
	})
}

func TestThePageRefusesPastItsRateAndItsMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, codes := newWorld(t), make(chan int, 200)
		for range cap(codes) {
			go func() { codes <- w.request("GET", "localhost", "127.0.0.1:1", "/api/v1/services").Code }()
		}
		got := map[int]int{}
		for range cap(codes) {
			got[<-codes]++
		}
		if served := got[http.StatusOK]; served < 75 || served > 80 || served+got[http.StatusTooManyRequests] != cap(codes) {
			t.Errorf("got %v, want the burst of 50, 10 a second for 3 s, and refusals", got)
		}
		if w.memory.Free() != share {
			t.Errorf("%d bytes are still held", share-w.memory.Free())
		}
		w.memory.Take(share / 2)
		wantText(t, w.get("/", http.StatusServiceUnavailable), "Out of memory for status_page")
	})
}

// listen serves the page on loopback until the test ends.
func (w *world) listen() (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		w.t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		w.page.Serve(ctx, listener)
	}()
	w.t.Cleanup(func() {
		cancel()
		<-done
	})
	return listener.Addr().String()
}

func TestIdleClientsThatAreRefusedDoNotShutOutTheRest(t *testing.T) {
	w := newWorld(t)
	w.page.Allows = func(client netip.Addr) bool { return client.String() == "127.0.0.1" }
	address, stranger := w.listen(), net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}
	var last net.Conn
	for range 50 {
		conn, err := stranger.Dial("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		last = conn
	}
	_, _ = io.WriteString(last, "GET / HTTP/1.0\r\n\r\n")
	if reply, _ := io.ReadAll(last); len(reply) > 0 {
		t.Errorf("the 50th connection was kept, and got %q", reply)
	}
	if code, _, errors := run("status", "-address", address); code != 0 {
		t.Errorf("the status is %d: %s", code, errors)
	}
}
