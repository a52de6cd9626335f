package health

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const (
	// maxCheckTimeout keeps checks that hang from holding their turn for as long as a job likes.
	maxCheckTimeout = 10 * time.Second
	maxReplyHeader  = 32 << 10
	maxRedirects    = 10
)

var errElsewhere = errors.New("the check leads to another address")

// RunCheck asks what Nomad's agent would, and judges the answer as it would. An error means that it cannot tell.
// It talks to nobody but the check's own address, and reads no body.
func RunCheck(ctx context.Context, request registry.CheckRequest) (passes bool, err error) {
	if _, err := netip.ParseAddr(request.Host); err != nil {
		return false, err // A hostname may need the very servers that are down.
	}
	ctx, cancel := context.WithTimeout(ctx, min(request.Timeout, maxCheckTimeout))
	defer cancel()
	address := net.JoinHostPort(request.Host, strconv.Itoa(request.Port))
	if request.Scheme == "" {
		err = checkTCP(ctx, address)
	} else {
		err = checkHTTP(ctx, address, &request)
	}
	// The agent may have waited longer, gone further, had a file to spare, or known the CA.
	gaveUpEarly := errors.Is(err, context.DeadlineExceeded) && request.Timeout > maxCheckTimeout
	if gaveUpEarly || errors.Is(err, errElsewhere) || errors.Is(err, syscall.EMFILE) || errors.As(err, new(*tls.CertificateVerificationError)) {
		return false, err
	}
	return err == nil, nil
}

func checkTCP(ctx context.Context, address string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

func checkHTTP(ctx context.Context, address string, check *registry.CheckRequest) error {
	path, err := url.Parse(check.Path)
	if err != nil {
		return err
	}
	target := (&url.URL{Scheme: check.Scheme, Host: address}).ResolveReference(path)
	if target.Host != address {
		return errElsewhere
	}
	request, err := http.NewRequestWithContext(ctx, check.Method, target.String(), strings.NewReader(check.Body))
	if err != nil {
		return err
	}
	for name, values := range check.Header {
		for _, value := range values {
			request.Header.Add(name, value)
		}
	}
	request.Host = request.Header.Get("Host")
	if request.UserAgent() == "" {
		request.Header.Set("User-Agent", "coredns-nomad")
	}
	client := http.Client{
		Transport: &http.Transport{
			DisableKeepAlives: true, MaxResponseHeaderBytes: maxReplyHeader, TLSHandshakeTimeout: maxCheckTimeout,
			TLSClientConfig: &tls.Config{InsecureSkipVerify: check.SkipVerify},
		},
		CheckRedirect: func(next *http.Request, past []*http.Request) error {
			if next.URL.Host != address || len(past) >= maxRedirects {
				return errElsewhere
			}
			return nil
		},
	}
	defer client.CloseIdleConnections()
	reply, err := client.Do(request)
	if err != nil {
		return err
	}
	_ = reply.Body.Close()
	if reply.StatusCode >= http.StatusBadRequest {
		return errors.New(reply.Status)
	}
	return nil
}
