package rfc2136

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
)

const (
	// The "//" must not start a comment.
	secret  = "c2Vj//V0IG9mIHRoZSB0ZXN0LCBub3QgYSByZWFsIDE="
	keyText = "key \"nomad\" {\n\talgorithm hmac-sha256;\n\tsecret \"" + secret + "\";\n};\n"
	// knotText is what "keymgr -t nomad" prints.
	knotText = "# hmac-sha256:nomad:" + secret + "\nkey:\n  - id: nomad\n    algorithm: hmac-sha256\n    secret: " + secret + "\n"
)

func readKeyText(t *testing.T, text string) (key, error) {
	path := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return readKey(path)
}

func TestKeyAsPeopleSaveIt(t *testing.T) {
	for _, text := range []string{
		keyText,
		"\ufeff" + strings.ReplaceAll(keyText, "\n", "\r\n"),
		"# key \"old\" {\n// it's \"new\n/* secret \"x\";\n*/" + strings.ReplaceAll(keyText, ";\n", "; # note\n"),
		`KEY Nomad.{secret "` + secret + `";Algorithm "HMAC-SHA256";}`,
		strings.ReplaceAll(keyText, " ", "\u00a0"),
		strings.Replace(keyText, "sha256", "sha256-128", 1),
		knotText,
		"\ufeff" + strings.ReplaceAll(knotText, "\n", " # note\r\n"),
		"key:\n\tname: \"nomad\"\n\talgorithm: hmac-sha256\n\tsecret: \"" + secret + "\"\n",
		"hmac-sha256:nomad:" + secret + "\n",
		"nomad:" + secret,
	} {
		if got, err := readKeyText(t, text); err != nil || got != (key{"nomad.", "hmac-sha256.", secret}) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func TestBadKeyIsExplainedButNotQuoted(t *testing.T) {
	for text, want := range map[string]string{
		"\n":                       "holds no key",
		secret:                     "expected one key",
		knotText + knotText:        "expected one key",
		"hmac-md5:nomad:" + secret: "expected the algorithm",
		keyText + keyText:          "expected one key",
		keyText[:60]:               "expected one key",
		strings.Replace(keyText, "hmac-sha256", "hmac-md5", 1): "expected the algorithm",
		strings.Replace(keyText, "hmac-sha256", secret, 1):     "expected the algorithm",
		strings.Replace(keyText, "nomad", secret, 1):           "not a domain name",
		strings.Replace(keyText, "=", "", 1):                   "base64",
		keyText + strings.Repeat(" ", maxKeyFile):              "larger than",
	} {
		_, err := readKeyText(t, text)
		if !errors.Is(err, publish.ErrKey) || !strings.Contains(err.Error(), want) || strings.Contains(strings.ToLower(err.Error()), strings.ToLower(secret[:10])) {
			t.Errorf("%.100q: got %v, want %q", text, err, want)
		}
	}
}
