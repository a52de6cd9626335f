// Package cloudflaretest is a strict fake of one zone at Cloudflare. It follows Cloudflare's documents,
// and test/cloudflaresdk checks it with their client. It has not been compared with the real service.
package cloudflaretest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/publish/publishtest"
)

// What the fake accepts. BasePath follows the host in CLOUDFLARE_BASE_URL.
const (
	ZoneID   = "0123456789abcdef0123456789abcdef"
	Token    = "Token_for-tests0123456789012345678901234"
	BasePath = "/client/v4"
)

const (
	window    = 5 * time.Minute
	perWindow = 1200
)

// Server is the fake. Set its fields while no request runs.
type Server struct {
	// ReadOnly is a token without the permission to edit.
	ReadOnly bool
	// Quota is how many records the zone may have.
	Quota int

	// zone has no final dot.
	zone    string
	history *publishtest.Primary

	mu sync.Mutex
	// records is sorted by name.
	records             []record
	lastID              int
	recent              []time.Time
	blockedUntil        time.Time
	requests, overLimit int
}

// New returns an empty zone, with the quota of a paid plan and the batches of the free one. Each change is repeated in history.
func New(zone string, history *publishtest.Primary) *Server {
	return &Server{Quota: 3500, zone: strings.TrimSuffix(zone, "."), history: history}
}

// Throttle turns every request away for so long, as if others used up the token's rate.
func (s *Server) Throttle(lasting time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.blockedUntil = time.Now().Add(lasting)
}

// Requests counts all, and those that came too fast.
func (s *Server) Requests() (all, overLimit int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests, s.overLimit
}

type problem struct {
	Code    int       `json:"code"`
	Message string    `json:"message"`
	Chain   []problem `json:"error_chain,omitempty"`
}

type envelope[T any] struct {
	Success  bool           `json:"success"`
	Errors   []problem      `json:"errors"`
	Messages []problem      `json:"messages"`
	Result   T              `json:"result"`
	Info     map[string]int `json:"result_info,omitempty"`
}

func send[T any](w http.ResponseWriter, status int, result T, info map[string]int, problems ...problem) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(envelope[T]{len(problems) == 0, append([]problem{}, problems...), []problem{}, result, info}) // The client has gone.
}

func fail(w http.ResponseWriter, status int, cause problem) { send[*int](w, status, nil, nil, cause) }

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	path, isZone := strings.CutPrefix(r.URL.Path, BasePath+"/zones/"+ZoneID)
	switch call := r.Method + " " + path; {
	case !s.admit():
		w.Header().Set("Retry-After", fmt.Sprint(int(min(time.Until(s.blockedUntil), window).Seconds())+1))
		fail(w, http.StatusTooManyRequests, problem{Code: 971, Message: "Please wait and consider throttling your request speed"})
	case r.Header.Get("Authorization") != "Bearer "+Token:
		fail(w, http.StatusForbidden, problem{Code: 9109, Message: "Invalid access token"})
	case isZone && call == "GET ":
		send(w, http.StatusOK, map[string]string{"id": ZoneID, "name": s.zone, "type": "full", "status": "active"}, nil)
	case isZone && call == "GET /dns_records":
		s.list(w, r)
	case !isZone || call != "POST /dns_records/batch":
		fail(w, http.StatusNotFound, problem{Code: 7003, Message: "Could not route to " + r.URL.Path})
	case s.ReadOnly:
		fail(w, http.StatusForbidden, problem{Code: 10000, Message: "Authentication error"})
	default:
		s.batch(w, r)
	}
}

// admit blocks everything for a whole window once the rate is passed.
func (s *Server) admit() bool {
	now := time.Now()
	s.requests++
	s.recent = append(slices.DeleteFunc(s.recent, func(at time.Time) bool { return now.Sub(at) >= window }), now)
	if len(s.recent) > perWindow && now.After(s.blockedUntil) {
		s.overLimit, s.blockedUntil = s.overLimit+1, now.Add(window)
	}
	return !now.Before(s.blockedUntil)
}

func (s *Server) list(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	for key := range query {
		if !slices.Contains([]string{"page", "per_page", "order", "name.exact", "name.endswith"}, key) {
			fail(w, http.StatusBadRequest, problem{Code: 1004, Message: "The fake does not know " + key})
			return
		}
	}
	exact, suffix := strings.ToLower(query.Get("name.exact")), strings.ToLower(query.Get("name.endswith"))
	found := []record{}
	for _, r := range s.records {
		if (exact == "" || r.Name == exact) && strings.HasSuffix(r.Name, suffix) {
			found = append(found, r)
		}
	}
	page, _ := strconv.Atoi(query.Get("page")) // Each is 0 if it is missing.
	size, _ := strconv.Atoi(query.Get("per_page"))
	page, size = max(page, 1), cmp.Or(size, 100)
	shown := found[min((page-1)*size, len(found)):min(page*size, len(found))]
	send(w, http.StatusOK, shown, map[string]int{
		"page": page, "per_page": size, "count": len(shown), "total_count": len(found), "total_pages": (len(found) + size - 1) / size,
	})
}
