package web

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/status"
)

const (
	apiPrefix = "/api/v1"
	// pageSize services are listed, unless the parameter limit says otherwise.
	pageSize = 50
	// MaxLimit is the most services in one reply.
	MaxLimit = 500
)

func (s *Server) addRoutes() {
	const service = "/services/{namespace}/{name}"
	handle(s, "/{$}", asPage[*home]("home"), s.home)
	handle(s, service, asPage[*status.ServiceDetail]("service"), s.service)
	handle(s, "/why", asPage[*status.Explanation]("why"), s.whyIfAsked)
	handle(s, "/cluster", asPage[*status.Server]("cluster"), s.cluster)
	handle(s, "/", asPage[struct{}]("error"), noSuchPath)

	handle(s, apiPrefix+"/problems", asJSON, s.problems)
	handle(s, apiPrefix+"/services", asJSON, s.services)
	handle(s, apiPrefix+service, asJSON, s.service)
	handle(s, apiPrefix+"/why", asJSON, s.why)
	handle(s, apiPrefix+"/cluster", asJSON, s.cluster)
	handle(s, "/api/", asJSON, noSuchPath)

	for _, file := range []string{"style.css", "icon.svg"} {
		s.routes.HandleFunc("/"+file, func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, files, "files/"+file) })
	}
}

// errBadRequest is followed by what was got, and what was expected.
var errBadRequest = errors.New("the parameter")

func statusOf(err error) int {
	switch {
	case err == nil:
		return http.StatusOK
	case errors.Is(err, errBadRequest):
		return http.StatusBadRequest
	case errors.Is(err, status.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, errOverloaded):
		return http.StatusTooManyRequests
	}
	return http.StatusServiceUnavailable
}

func noSuchPath(r *http.Request) (struct{}, error) {
	return struct{}{}, fmt.Errorf("%w page at %.80q", status.ErrNotFound, r.URL.Path)
}

// home has the problems only above the first page of the whole list.
type home struct {
	Overview *status.Overview
	Services *status.ServiceList
}

func (s *Server) home(r *http.Request) (*home, error) {
	services, err := s.services(r)
	if err != nil {
		return nil, err
	}
	query := r.URL.Query()
	if cmp.Or(query.Get("search"), query.Get("namespace"), query.Get("state"), query.Get("from")) != "" {
		return &home{Services: services}, nil
	}
	return &home{s.Source.Overview(), services}, nil
}

func (s *Server) problems(*http.Request) (*status.Overview, error) { return s.Source.Overview(), nil }

func (s *Server) cluster(r *http.Request) (*status.Server, error) {
	return s.Source.Server(r.Context()), nil
}

var listedStates = []status.State{status.Down, status.Degraded, status.Unusable, status.Unknown, status.Healthy}

func (s *Server) services(r *http.Request) (*status.ServiceList, error) {
	query := r.URL.Query()
	filter := status.Filter{
		Cluster: query.Get("cluster"), Namespace: strings.TrimSpace(query.Get("namespace")), Search: strings.TrimSpace(query.Get("search")),
		State: status.State(strings.ToLower(query.Get("state"))), From: query.Get("from"),
	}
	if filter.State != "" && !slices.Contains(listedStates, filter.State) {
		return nil, fmt.Errorf("%w state is %.40q: expected one of %s", errBadRequest, filter.State, listedStates)
	}
	if filter.Namespace == "*" { // As in Nomad's own commands.
		filter.Namespace = ""
	}
	var err error
	if filter.Limit, err = number(query, "limit", pageSize, 1, MaxLimit); err != nil {
		return nil, err
	}
	return s.Source.Services(filter)
}

func (s *Server) service(r *http.Request) (*status.ServiceDetail, error) {
	offset, err := number(r.URL.Query(), "offset", 0, 0, math.MaxInt32)
	if err != nil {
		return nil, err
	}
	return s.Source.Service(r.URL.Query().Get("cluster"), registry.Key{Namespace: r.PathValue("namespace"), Service: r.PathValue("name")}, offset)
}

func number(query url.Values, name string, standard, least, most int) (int, error) {
	if query.Get(name) == "" {
		return standard, nil
	}
	n, err := strconv.Atoi(query.Get(name))
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%w %s is %.40q: expected a number from %d to %d", errBadRequest, name, query.Get(name), least, most)
	}
	return n, nil
}

// whyIfAsked leaves the page with its empty form until there is a name.
func (s *Server) whyIfAsked(r *http.Request) (*status.Explanation, error) {
	if strings.TrimSpace(r.URL.Query().Get("name")) == "" {
		return nil, nil
	}
	return s.why(r)
}

var (
	// pastedName finds the name in what people copy from a configuration, such as postgres://app@db:5432/shop.
	pastedName = regexp.MustCompile(`^(?:[a-z0-9+:]+://(?:[^/]*@)?)?(?:_why\.)?([a-z0-9_*-]{1,63}(?:\.[a-z0-9_*-]{1,63})*)\.?(?::\d+)?(?:/.*)?$`)
	namespace  = regexp.MustCompile(`^[A-Za-z0-9_-]{0,128}$`)
)

func (s *Server) why(r *http.Request) (*status.Explanation, error) {
	query := r.URL.Query()
	found := pastedName.FindStringSubmatch(strings.ToLower(strings.TrimSpace(query.Get("name"))))
	if found == nil || len(found[1]) > 253 {
		return nil, fmt.Errorf("%w name is no DNS name: expected one such as db, or db.service.nomad", errBadRequest)
	}
	asker := status.Asker{Namespace: strings.TrimSpace(query.Get("namespace"))}
	if !namespace.MatchString(asker.Namespace) {
		return nil, fmt.Errorf("%w namespace is %.80q: expected the name of one namespace", errBadRequest, asker.Namespace)
	}
	return s.Source.Why(found[1]+".", asker)
}
