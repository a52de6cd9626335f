package publishtest

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
)

// Transport is a function as an http.RoundTripper.
type Transport func(*http.Request) (*http.Response, error)

// RoundTrip implements http.RoundTripper.
func (t Transport) RoundTrip(request *http.Request) (*http.Response, error) { return t(request) }

// InMemory gives every request to the handler, whatever its host. It opens no socket, so time can be controlled.
func InMemory(handler http.Handler) Transport {
	return func(request *http.Request) (*http.Response, error) {
		var wire bytes.Buffer
		if request.Body != nil {
			defer request.Body.Close()
			if _, err := io.Copy(&wire, request.Body); err != nil {
				return nil, err
			}
		}
		received := httptest.NewRequest(request.Method, request.URL.String(), &wire)
		received.Header = request.Header.Clone()
		reply := httptest.NewRecorder()
		handler.ServeHTTP(reply, received)
		return reply.Result(), nil
	}
}
