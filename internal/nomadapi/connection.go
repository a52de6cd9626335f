package nomadapi

import (
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"strconv"
	"strings"
)

// Connection says how to reach one Nomad region.
type Connection struct {
	// Addresses are tried in turn. Each has passed CheckAddress.
	Addresses []string
	Region    string
	// TaskRegion is the region of the task that we run in, if any.
	TaskRegion string
	Token      string
	// TokenFile wins over Token.
	TokenFile string
	// BasicAuth is "user:password", for a proxy in front of Nomad.
	BasicAuth string
	TLS       TLS
}

// Equal reports whether both reach Nomad in the same way, with the same rights.
func (c Connection) Equal(other Connection) bool { return reflect.DeepEqual(c, other) }

// isIdentity tells a workload identity, which is a JWT, from an ACL token by its dots.
func isIdentity(token string) bool { return strings.Count(token, ".") == 2 }

func (c *Connection) isForeignIdentity(token string) bool {
	return c.TaskRegion != "" && c.Region != c.TaskRegion && isIdentity(token)
}

// TLS names the files and settings for https addresses.
type TLS struct {
	Cert, Key  string
	CA, CADir  string
	ServerName string
	SkipVerify bool
}

// maxSocketPath is what Linux allows.
const maxSocketPath = 107

// CheckAddress reports what is wrong with the address of an agent, if anything.
func CheckAddress(address string) error {
	_, err := parseAddress(address)
	return err
}

// PublicAddress returns a checked address without the password it may hold.
func PublicAddress(address string) string {
	parsed, err := parseAddress(address)
	if err != nil {
		return ""
	}
	parsed.User = nil
	return parsed.String()
}

func parseAddress(address string) (*url.URL, error) {
	const expected = "expected http://HOST[:PORT], https://HOST[:PORT] or unix:///PATH"
	parsed, err := url.Parse(address)
	if err != nil {
		// url.Parse's error would repeat the address, password included.
		return nil, errors.New("not a URL: " + expected)
	}
	switch parsed.Scheme {
	case "unix":
		if parsed.Host != "" || parsed.Path == "" {
			return nil, fmt.Errorf("%q has no absolute path: %s", parsed.Redacted(), expected)
		}
		if len(parsed.Path) > maxSocketPath {
			return nil, fmt.Errorf("the socket path %q has %d bytes: expected at most %d", parsed.Path, len(parsed.Path), maxSocketPath)
		}
	case "http", "https":
		port, err := strconv.ParseUint(parsed.Port(), 10, 16)
		badPort := parsed.Port() != "" && (err != nil || port == 0)
		if parsed.RawQuery != "" || parsed.Fragment != "" {
			return nil, errors.New("the URL has a query or a fragment: " + expected) // Which may hold a token.
		}
		if parsed.Hostname() == "" || badPort {
			return nil, fmt.Errorf("bad URL %q: %s", parsed.Redacted(), expected)
		}
		parsed.Path, parsed.RawPath = strings.TrimRight(parsed.Path, "/"), ""
	default:
		return nil, errors.New("unknown URL scheme: " + expected)
	}
	return parsed, nil
}
