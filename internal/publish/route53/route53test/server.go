// Package route53test is a strict fake of one hosted zone of Route 53, and of STS for a web identity.
// It follows AWS's documents, and is checked with AWS's SDK. It has not been compared with the real service.
package route53test

import (
	"crypto/sha256"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"golang.org/x/time/rate"

	"github.com/corednsnomad/coredns-nomad/internal/publish/publishtest"
)

// What the fake accepts.
const (
	ZoneID      = "Z0123456789ABCDEFGHIJ"
	AccessKeyID = "AKIDFORTESTS"
	SecretKey   = "secret/for+tests"
	KeyText     = "[default]\naws_access_key_id = " + AccessKeyID + "\naws_secret_access_key = " + SecretKey + "\n"
	RoleARN     = "arn:aws:iam::111122223333:role/coredns"
)

// Environment keeps AWS's SDK from every real credential and address, once no other variable begins with AWS_.
func Environment(url string) []string {
	return []string{
		"AWS_EC2_METADATA_DISABLED=true", "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull, "AWS_CONFIG_FILE=" + os.DevNull,
		"AWS_ENDPOINT_URL_ROUTE_53=" + url, "AWS_ENDPOINT_URL_STS=" + url,
	}
}

// Isolate gives this process the Environment until the test ends.
func Isolate(t testing.TB, url string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	for _, variable := range Environment(url) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}

// Server is the fake. Set its fields while no request runs.
type Server struct {
	// Permit stands for an IAM policy, if it is set. The keys are its condition keys.
	Permit func(action string, keys map[string][]string) bool
	// Trusts stands for the role's trust policy, and must be set for STS.
	Trusts func(token string) bool

	zone    string
	history *publishtest.Primary

	mu sync.Mutex
	// sets is in the order of a listing.
	sets                []recordSet
	sessions            map[string]time.Time
	limiter             *rate.Limiter
	throttledUntil      time.Time
	requests, overLimit int
}

// New returns a zone that has only its apex. Each change of a plain set is repeated in history.
func New(zone string, history *publishtest.Primary) *Server {
	s := &Server{zone: zone, history: history, sessions: map[string]time.Time{}, limiter: rate.NewLimiter(10, 50)}
	s.Add(zone+" NS ns-1.awsdns.example.", zone+" SOA ns-1.awsdns.example. hostmaster.example. 1 7200 900 1209600 86400")
	return s
}

// Throttle turns every request away for so long, as if others used up the account's rate.
func (s *Server) Throttle(lasting time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.throttledUntil = time.Now().Add(lasting)
}

// Requests counts all, and those that came too fast.
func (s *Server) Requests() (all, overLimit int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests, s.overLimit
}

type errorResponse struct {
	XMLName   xml.Name `xml:"ErrorResponse"`
	Code      string   `xml:"Error>Code"`
	Message   string   `xml:"Error>Message"`
	RequestID int      `xml:"RequestId"`
}

func (s *Server) fail(w http.ResponseWriter, status int, code, message string) {
	reply(w, status, errorResponse{Code: code, Message: message, RequestID: s.requests})
}

func reply[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "text/xml")
	w.WriteHeader(status)
	_ = xml.NewEncoder(w).Encode(body) // The client has gone.
}

var recordsPath = regexp.MustCompile(`^/2013-04-01/hostedzone/(\w+)/rrset/?$`)

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.URL.Path == "/" {
		s.assumeRole(w, r)
		return
	}
	s.requests++
	body, _ := io.ReadAll(r.Body) // A part of it fails the signature.
	path := recordsPath.FindStringSubmatch(r.URL.Path)
	switch code := s.authenticate(r, body); {
	case code != "":
		s.fail(w, http.StatusForbidden, code, "The request's credentials or signature are not valid.")
	case time.Now().Before(s.throttledUntil):
		s.fail(w, http.StatusBadRequest, []string{"Throttling", "PriorRequestNotComplete"}[s.requests%2], "Rate exceeded")
	case !s.limiter.Allow():
		s.overLimit++
		s.fail(w, http.StatusBadRequest, "Throttling", "Rate exceeded")
	case path == nil:
		s.fail(w, http.StatusNotFound, "UnknownOperationException", r.URL.Path)
	case path[1] != ZoneID:
		s.fail(w, http.StatusNotFound, "NoSuchHostedZone", "No hosted zone found with ID: "+path[1])
	case r.Method == http.MethodGet:
		s.list(w, r)
	default:
		s.change(w, body)
	}
}

func (s *Server) permits(w http.ResponseWriter, action string, keys map[string][]string) bool {
	permitted := s.Permit == nil || s.Permit(action, keys)
	if !permitted {
		s.fail(w, http.StatusForbidden, "AccessDenied", "The user is not authorized to perform: "+action)
	}
	return permitted
}

var authorization = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=(\w+)/\S+ SignedHeaders=(\S+), Signature=\w+$`)

// authenticate signs the request again, and returns an error's code if that gives another result.
func (s *Server) authenticate(r *http.Request, body []byte) string {
	parts := authorization.FindStringSubmatch(r.Header.Get("Authorization"))
	session := r.Header.Get("X-Amz-Security-Token")
	expiry, isSession := s.sessions[session]
	switch {
	case parts == nil || parts[1] != AccessKeyID || session != "" && !isSession:
		return "InvalidClientTokenId"
	case isSession && time.Now().After(expiry):
		return "ExpiredToken"
	}
	again := r.Clone(r.Context())
	again.Header = http.Header{}
	for name := range strings.SplitSeq(parts[2], ";") {
		if name != "host" {
			again.Header[http.CanonicalHeaderKey(name)] = r.Header.Values(name)
		}
	}
	at, _ := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date")) // The zero time is too far off.
	key := aws.Credentials{AccessKeyID: AccessKeyID, SecretAccessKey: SecretKey, SessionToken: session}
	err := v4.NewSigner().SignHTTP(r.Context(), key, again, fmt.Sprintf("%x", sha256.Sum256(body)), "route53", "us-east-1", at)
	if err != nil || again.Header.Get("Authorization") != parts[0] || time.Since(at).Abs() > 5*time.Minute {
		return "SignatureDoesNotMatch"
	}
	return ""
}

func (s *Server) assumeRole(w http.ResponseWriter, r *http.Request) {
	if r.FormValue("Action") != "AssumeRoleWithWebIdentity" || r.FormValue("RoleArn") != RoleARN || !s.Trusts(r.FormValue("WebIdentityToken")) {
		s.fail(w, http.StatusBadRequest, "InvalidIdentityToken", "The token is not valid at "+time.Now().String())
		return
	}
	type credentials struct {
		AccessKeyID                   string `xml:"AccessKeyId"`
		SecretAccessKey, SessionToken string
		Expiration                    time.Time
	}
	key := credentials{AccessKeyID, SecretKey, fmt.Sprint("session-", len(s.sessions)), time.Now().Add(time.Hour).UTC()}
	s.sessions[key.SessionToken] = key.Expiration
	reply(w, http.StatusOK, struct {
		XMLName xml.Name    `xml:"AssumeRoleWithWebIdentityResponse"`
		Key     credentials `xml:"AssumeRoleWithWebIdentityResult>Credentials"`
	}{Key: key})
}
