package nomadapi

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
)

// Fault is the kind of a failed request. The values are metric labels.
type Fault string

// The kinds of failure.
const (
	Unreachable Fault = "unreachable"
	Timeout     Fault = "timeout"
	BadTLS      Fault = "tls"
	Denied      Fault = "denied"
	NotFound    Fault = "not_found"
	Throttled   Fault = "throttled"
	NoLeader    Fault = "no_leader"
	// Unverified is the Task API's one reply to an expired token and to servers out of reach.
	Unverified Fault = "unverified"
	// NoIndex is a "200 []" with index 0: a stopping agent, or a denied namespace=*.
	NoIndex Fault = "no_index"
	// Behind is a reply that is older than what is already known.
	Behind      Fault = "behind"
	BadFilter   Fault = "bad_filter"
	TooLarge    Fault = "too_large"
	Malformed   Fault = "malformed"
	ServerError Fault = "server_error"
	Canceled    Fault = "canceled"
)

// Error is a failed request. Its text never holds a token.
type Error struct {
	Fault  Fault
	Detail string
	// agent is the agent that was asked, if one was.
	agent           *agent
	foreignIdentity bool
}

func (e *Error) Error() string {
	if e.agent == nil {
		return e.Detail
	}
	return e.agent.name + ": " + e.Detail
}

// FaultOf returns the kind of err, or "" for nil.
func FaultOf(err error) Fault {
	if err == nil {
		return ""
	}
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.Fault
	}
	return Unreachable
}

// IsForeignIdentity reports whether err is Nomad's refusal of a workload identity that
// was sent to another region than its task's. Only that region knows the identity.
func IsForeignIdentity(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && failure.foreignIdentity && (failure.Fault == Denied || failure.Fault == Unverified)
}

// transportError classifies an error that came instead of a reply, or cut one off.
func transportError(ctx context.Context, err error) *Error {
	if failure, ok := errors.AsType[*Error](err); ok {
		return &Error{Fault: failure.Fault, Detail: failure.Detail}
	}
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	netErr, isNet := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(context.Cause(ctx), context.DeadlineExceeded), isNet && netErr.Timeout():
		return &Error{Fault: Timeout, Detail: "no reply in time"}
	case ctx.Err() != nil:
		return &Error{Fault: Canceled, Detail: "request canceled"}
	case unverified, notTLS, isNet && netErr.Op == "remote error":
		return &Error{Fault: BadTLS, Detail: fmt.Sprintf("%q", err)}
	}
	return &Error{Fault: Unreachable, Detail: fmt.Sprintf("%q", err)}
}

// statusError classifies a reply other than 200. Nomad reports several distinct
// troubles as 500, so the message has to be read too.
func statusError(status int, message string, filtered bool) *Error {
	start := strings.ToLower(message[:min(len(message), maxDetail)])
	says := func(text string) bool { return strings.Contains(start, text) }
	fault := ServerError
	switch {
	case status == http.StatusUnauthorized, status == http.StatusForbidden,
		says("permission denied"), says("acl token"):
		fault = Denied
	case says("authenticating request"):
		fault = Unverified
	case status == http.StatusNotFound:
		fault = NotFound
	case status == http.StatusTooManyRequests:
		fault = Throttled
	case says("no cluster leader"):
		fault = NoLeader
	case says("http request to an https server"):
		fault = BadTLS
	case filtered && (status == http.StatusBadRequest || says("filter") || says("result page")):
		fault = BadFilter
	}
	return &Error{Fault: fault, Detail: fmt.Sprintf("HTTP %d %q", status, strings.TrimSpace(message))}
}
