package secret

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	one   = "one-0123456789abcdef0123456789abcdef"
	two   = "two-0123456789abcdef0123456789abcdef"
	three = "three-0123456789abcdef0123456789abcdef"
)

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for text, want := range map[string]string{
		one + "\n" + two:                              "",
		"\ufeff" + one + "\r\n" + two + "\r\n":        "",
		"\n\t" + one + "  \n\n" + two + "\n":          "",
		"":                                            "got 0 secrets",
		one + "\n" + "0123456789abcdef":               "line 2 has 16 characters",
		strings.Repeat(one+"\n", maxSecrets+1):        "got 9 secrets",
		strings.Repeat("0123456789abcdef", maxFile/8): "64 KiB",
	} {
		path := filepath.Join(t.TempDir(), "keys")
		err := os.WriteFile(path, []byte(text), 0o600)
		if err != nil {
			t.Fatal(err)
		}
		secrets, err := ReadFile(path)
		isRight := want == "" && slices.Equal(secrets, []string{one, two}) || want != "" && strings.Contains(fmt.Sprint(err), want)
		if !isRight || strings.Contains(fmt.Sprint(err), "0123456789abcdef") {
			t.Errorf("%.80q: got %q and %v, want %q", text, secrets, err, want)
		}
	}
}

func TestNoCommentIsASecret(t *testing.T) {
	const words = "the secrets of the DNS servers, newest first"
	for _, line := range []string{"# " + words, "\t#" + words, "; " + words, "// " + words, "#" + three, "# short", strings.Repeat("=", 40)} {
		secrets, err := Parse("\ufeff" + line + "\r\n" + one + " " + line + "\r\n" + two)
		if err != nil || !slices.Equal(secrets, []string{one, two}) {
			t.Errorf("with %q: got %q and %v", line, secrets, err)
		}
	}
	for _, secret := range []string{"//" + one, "--" + one, one + "#;==", words} {
		if secrets, err := Parse(secret); err != nil || secrets[0] != secret {
			t.Errorf("%q: got %q and %v", secret, secrets, err)
		}
	}
	if _, err := Parse("-----BEGIN OPENSSH PRIVATE KEY-----\n" + one); !strings.Contains(fmt.Sprint(err), "line 1 begins a PEM block") {
		t.Errorf("got %v for a PEM file", err)
	}
}

func ringOf(t *testing.T, secrets ...string) *Ring {
	t.Helper()
	ring := &Ring{}
	err := ring.Set(secrets)
	if err != nil {
		t.Fatal(err)
	}
	return ring
}

// serve accepts one connection on loopback, and returns the caller's end and the outcome of the handshake.
func serve(t *testing.T, ring *Ring) (net.Conn, <-chan error) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	outcome := make(chan error, 1)
	go func() {
		plain, err := listener.Accept()
		if err == nil {
			defer plain.Close()
			_, err = ring.Server(context.Background(), plain)
		}
		outcome <- err
	}()
	plain, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = plain.Close() })
	return plain, outcome
}

func TestAnyOneCommonSecretIsEnough(t *testing.T) {
	for _, c := range []struct {
		caller, called []string
		want           error
	}{
		{[]string{one}, []string{one}, nil},
		{[]string{one, two}, []string{three, two}, nil},
		{[]string{one}, []string{two, three}, ErrNotShared},
		{[]string{one}, nil, ErrNotShared},
		{nil, []string{one}, ErrNotShared},
	} {
		plain, outcome := serve(t, ringOf(t, c.called...))
		_, err := ringOf(t, c.caller...).Client(t.Context(), plain)
		if atServer := <-outcome; !errors.Is(err, c.want) || !errors.Is(atServer, c.want) {
			t.Errorf("%+v: the caller got %v, and the one called %v", c, err, atServer)
		}
	}
}

// IDs and certificates are public, so only the private key may count.
func TestKnowingAKeysIDAndCertificateIsNotEnough(t *testing.T) {
	ring, other := ringOf(t, one), ringOf(t, two).keys()[0].certificate
	borrowed := tls.Certificate{Certificate: ring.keys()[0].certificate.Certificate, PrivateKey: other.PrivateKey}
	for name, certificate := range map[string]tls.Certificate{"none": {}, "another": other, "a borrowed": borrowed} {
		plain, outcome := serve(t, ring)
		_ = tls.Client(plain, &tls.Config{
			ServerName: ring.IDs(), InsecureSkipVerify: true,
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificate, nil },
		}).Handshake()
		if <-outcome == nil {
			t.Errorf("a caller with %s certificate was accepted", name)
		}
	}
}

func TestAConnectionIsTrustedUntilItsSecretGoes(t *testing.T) {
	ring := ringOf(t, one, two)
	plain, _ := serve(t, ringOf(t, two))
	conn, err := ring.Client(t.Context(), plain)
	if err != nil {
		t.Fatal(err)
	}
	for _, secrets := range [][]string{{three, two}, {one, three}} {
		err := ring.Set(secrets)
		if err != nil || conn.Trusted() != slices.Contains(secrets, two) {
			t.Errorf("with %q, trusted is %t: %v", secrets, conn.Trusted(), err)
		}
	}
}

// Two releases that derived differently could not talk.
func TestTheDerivationIsPartOfTheProtocol(t *testing.T) {
	const want = "k67e2cca4a0aee96c" // From OpenSSL's HKDF and Ed25519.
	if got := ringOf(t, one).IDs(); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
