// Package cloudflare is the provider for a zone at Cloudflare. It needs three calls, so it uses no SDK.
package cloudflare

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/textfile"
)

// Limits are those of the free plan: 1,200 requests in five minutes, and 200 operations in a batch.
var Limits = publish.Limits{RequestsPerSecond: 4, MinTTL: 60, MaxValues: 90, MaxClaimBytes: 4000, BatchValues: 190, BatchBytes: 100_000}

const (
	maxKeyFile = 64 << 10
	maxReply   = 32 << 20
	// block is how long Cloudflare turns a token away that has passed the rate.
	block = 5 * time.Minute
)

var zoneID = regexp.MustCompile(`^[0-9a-f]{32}$`)

// ParseZoneID quotes nothing, since a token is easily pasted in its place.
func ParseZoneID(text string) (string, error) {
	id := strings.ToLower(text)
	if !zoneID.MatchString(id) {
		return "", errors.New("expected the zone's ID: 32 hexadecimal digits, from its overview page")
	}
	return id, nil
}

// Client implements publish.Provider.
type Client struct {
	// Transport may be set before the first request.
	Transport http.RoundTripper

	zone, id, keyFile, baseURL string
	pacer                      publish.Pacer
	// zoneChecked is set once the ID is known to be that of the zone.
	zoneChecked bool
	// pages is how many the whole zone last had.
	pages int
}

// New returns a client for a zone in canonical form.
func New(zone, id, keyFile string) *Client {
	baseURL := cmp.Or(strings.TrimSpace(os.Getenv("CLOUDFLARE_BASE_URL")), "https://api.cloudflare.com/client/v4")
	return &Client{zone: zone, id: id, keyFile: keyFile, baseURL: strings.TrimSuffix(baseURL, "/"), pacer: publish.NewPacer(Limits)}
}

// Limits implements publish.Provider.
func (*Client) Limits() publish.Limits { return Limits }

type reply[T any] struct {
	Success bool       `json:"success"`
	Errors  []apiError `json:"errors"`
	Result  T          `json:"result"`
	Info    struct {
		Pages   int `json:"total_pages"`
		Records int `json:"total_count"`
	} `json:"result_info"`
}

type apiError struct {
	Code    int        `json:"code"`
	Message string     `json:"message"`
	Chain   []apiError `json:"error_chain"`
}

// call posts the body, or gets the path if there is none. The path is below the zone's.
func call[T any](ctx context.Context, c *Client, path string, body []byte, into *reply[T]) error {
	return c.pacer.Do(ctx, func(ctx context.Context) error {
		token, err := readToken(c.keyFile)
		if err != nil {
			return fmt.Errorf("%w: %w", publish.ErrKey, err)
		}
		method := http.MethodGet
		if body != nil {
			method = http.MethodPost
		}
		request, err := http.NewRequestWithContext(ctx, method, c.baseURL+"/zones/"+c.id+path, bytes.NewReader(body))
		if err != nil {
			return err
		}
		request.Header.Set("Authorization", "Bearer "+token)
		request.Header.Set("Content-Type", "application/json")
		client := http.Client{Transport: c.Transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode == http.StatusTooManyRequests {
			seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16) // 0 without it.
			return &publish.ThrottledError{RetryAfter: cmp.Or(time.Duration(seconds)*time.Second, block)}
		}
		if err := json.UnmarshalRead(io.LimitReader(response.Body, maxReply), into); err != nil {
			return fmt.Errorf("cannot read Cloudflare's reply, with the status %d: %w", response.StatusCode, err)
		}
		if into.Success && response.StatusCode == http.StatusOK {
			return nil
		}
		return c.explain(response.StatusCode, into.Errors)
	})
}

// conflictCodes are for a record that is gone, a clash with a CNAME, and a duplicate.
var conflictCodes = []int{81044, 81053, 81054, 81057, 81058}

func (c *Client) explain(status int, list []apiError) error {
	var cause apiError
	for ; len(list) > 0; list = cause.Chain {
		cause = list[0]
	}
	switch {
	case slices.Contains(conflictCodes, cause.Code):
		return publish.ErrConflict
	case status == http.StatusNotFound || cause.Code == 7003:
		return fmt.Errorf("%w: Cloudflare has no zone %s", publish.ErrRefused, c.id)
	case status == http.StatusUnauthorized || status == http.StatusForbidden || cause.Code == 6111:
		return fmt.Errorf("%w: check that the token is valid, and may edit the DNS of the zone %s (code %d)", publish.ErrKey, c.id, cause.Code)
	case status == http.StatusBadRequest:
		return fmt.Errorf("%w the request: %+.300q (code %d)", publish.ErrRefused, cause.Message, cause.Code)
	}
	return fmt.Errorf("the status of Cloudflare's reply is %d: %+.300q", status, cause.Message)
}

var (
	comment   = regexp.MustCompile(`#[^\r\n]*`)
	tokenText = regexp.MustCompile(`^[\s\pZ]*([\w.-]+)[\s\pZ]*$`)
)

// readToken is called for every request, so a token may arrive late or be rotated. Its errors quote nothing.
func readToken(path string) (string, error) {
	text, err := textfile.Read(path, maxKeyFile)
	if err != nil {
		return "", err
	}
	match := tokenText.FindSubmatch(comment.ReplaceAll(text, nil))
	if match == nil {
		return "", fmt.Errorf("%s: expected one API token, and nothing else", path)
	}
	return string(match[1]), nil
}
