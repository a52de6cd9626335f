package web

import (
	"bytes"
	"embed"
	"html/template"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/corednsnomad/coredns-nomad/internal/status"
	"github.com/corednsnomad/coredns-nomad/internal/version"
)

//go:embed files
var files embed.FS

// format writes what a route has read, or else its error.
type format[T any] func(body *bytes.Buffer, reply *reply[T]) (contentType string, err error)

// reply is what a template gets.
type reply[T any] struct {
	Data   T
	Err    error
	Status int
	Query  url.Values
	Source *status.Source
	// Page is the template's name.
	Page    string
	Version string
	Now     time.Time
}

// handle builds the whole reply in memory, so that a slow client holds no turn and no snapshot.
func handle[T any](s *Server, pattern string, write format[T], read func(*http.Request) (T, error)) {
	s.routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		var (
			body        bytes.Buffer
			contentType string
			code        int
			failure     error
		)
		err := s.inTurn(r.Context(), func() {
			data, err := read(r)
			code = statusOf(err)
			contentType, failure = write(&body, &reply[T]{
				Data: data, Err: err, Status: code, Query: r.URL.Query(), Source: s.Source, Version: version.String(), Now: time.Now(),
			})
		})
		switch {
		case err != nil:
			w.Header().Set("Retry-After", "1")
			http.Error(w, err.Error(), statusOf(err))
		case failure != nil:
			http.Error(w, failure.Error(), http.StatusInternalServerError)
		case s.Memory.Free()-body.Cap() < s.Memory.Limit()/2 || !s.Memory.Take(body.Cap()): // Half is for the series of a scrape.
			http.Error(w, s.Memory.Refuse("a reply of %d bytes is not sent", body.Len()).Error(), http.StatusServiceUnavailable)
		default:
			defer s.Memory.Release(body.Cap())
			w.Header().Set("Content-Type", contentType)
			w.Header().Set("Content-Length", strconv.Itoa(body.Len()))
			w.WriteHeader(code)
			_, _ = w.Write(body.Bytes())
		}
	})
}

// Failure is the API's reply with any status but 200.
type Failure struct {
	Error string `json:"error"`
}

func asJSON[T any](body *bytes.Buffer, reply *reply[T]) (string, error) {
	const contentType = "application/json"
	if reply.Err != nil {
		return contentType, json.MarshalWrite(body, Failure{reply.Err.Error()})
	}
	return contentType, json.MarshalWrite(body, reply.Data, json.Deterministic(true))
}

// templates are parsed at the first visit, which most servers never have.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(functions).ParseFS(files, "files/*.html"))
})

func asPage[T any](name string) format[T] {
	return func(body *bytes.Buffer, reply *reply[T]) (string, error) {
		// The form of why stays, so that a mistake can be corrected in place.
		if reply.Page = name; reply.Err != nil && name != "why" {
			reply.Page = "error"
		}
		return "text/html; charset=utf-8", templates().ExecuteTemplate(body, reply.Page+".html", reply)
	}
}
