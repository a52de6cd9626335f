// Package secret turns the secrets that peers share into mutual TLS, and keeps them
// current from a file or a Nomad variable. No error or log line holds a secret.
package secret

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"math/big"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/google/renameio/v2/maybe"

	"github.com/corednsnomad/coredns-nomad/internal/textfile"
)

const (
	minLength = 32
	// maxSecrets keeps the IDs of all secrets within one TLS server name.
	maxSecrets = 8
	maxFile    = 64 << 10
)

// comment also matches a ruler. Whoever could guess such text would otherwise be let in.
// Base64 may begin with two slashes, so those need a space after them.
var comment = regexp.MustCompile(`(^|\s)([#;]|//(\s|$)|[-=*/]{5}).*`)

// Parse returns the secrets in a text that has one on each line, and perhaps comments.
func Parse(text string) ([]string, error) {
	var secrets []string
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		secret := strings.TrimSpace(comment.ReplaceAllString(line, ""))
		switch {
		case strings.Contains(line, "-----BEGIN"):
			// Some of its lines are the same in everybody's key.
			return nil, fmt.Errorf("line %d begins a PEM block: expected one secret a line, as from openssl rand -hex 32", i+1)
		case secret == "":
		case len(secret) < minLength:
			return nil, fmt.Errorf("line %d has %d characters: expected a secret of %d or more", i+1, len(secret), minLength)
		default:
			secrets = append(secrets, secret)
		}
	}
	if len(secrets) == 0 || len(secrets) > maxSecrets {
		return nil, fmt.Errorf("got %d secrets: expected 1 to %d, one a line", len(secrets), maxSecrets)
	}
	return secrets, nil
}

// ReadFile returns the secrets in a file.
func ReadFile(path string) ([]string, error) {
	text, err := textfile.Read(path, maxFile)
	if err != nil {
		return nil, err
	}
	secrets, err := Parse(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return secrets, nil
}

// writeFile replaces the file in one step, by one that only its owner can read. It
// syncs first, since the file is needed most after a power cut.
func writeFile(path string, secrets []string) error {
	_ = os.Chmod(path, 0o600) // The new file takes the mode of the one that it replaces, if there is one.
	return maybe.WriteFile(path, []byte(strings.Join(secrets, "\n")+"\n"), 0o600)
}

// key is what one secret gives. Every peer derives the same.
type key struct {
	// id names the key in the clear.
	id          string
	public      ed25519.PublicKey
	certificate tls.Certificate
}

func derive(secret string) (key, error) {
	seed, err := hkdf.Key(sha256.New, []byte(secret), nil, "coredns-nomad peers", ed25519.SeedSize)
	if err != nil {
		return key{}, err
	}
	private := ed25519.NewKeyFromSeed(seed)
	public := private.Public().(ed25519.PublicKey)
	// Only the key in it is ever checked, so no clock has to be right.
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(nil, template, template, public, private)
	if err != nil {
		return key{}, err
	}
	digest := sha256.Sum256(public)
	return key{
		id:          "k" + hex.EncodeToString(digest[:8]),
		public:      public,
		certificate: tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: private},
	}, nil
}

// Ring holds the keys that a peer has now. The zero value has none. It is safe for concurrent use.
type Ring struct {
	current atomic.Pointer[[]key]
}

// Set replaces the secrets.
func (r *Ring) Set(secrets []string) error {
	keys := make([]key, len(secrets))
	for i, secret := range secrets {
		derived, err := derive(secret)
		if err != nil {
			return fmt.Errorf("cannot derive a key: %w", err)
		}
		keys[i] = derived
	}
	r.current.Store(&keys)
	return nil
}

func (r *Ring) keys() []key {
	keys := r.current.Load()
	if keys == nil {
		return nil
	}
	return *keys
}

// IDs names the keys, and gives none away. It is empty if there is no key.
func (r *Ring) IDs() string {
	var ids []string
	for _, k := range r.keys() {
		ids = append(ids, k.id)
	}
	return strings.Join(ids, ".")
}

func (r *Ring) find(fits func(key) bool) (key, bool) {
	keys := r.keys()
	at := slices.IndexFunc(keys, fits)
	if at < 0 {
		return key{}, false
	}
	return keys[at], true
}
