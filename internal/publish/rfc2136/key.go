package rfc2136

import (
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/textfile"
)

const maxKeyFile = 64 << 10

type key struct {
	name, algorithm, secret string
}

// readKey is called for every request, so a key may arrive late or be rotated.
func readKey(path string) (key, error) {
	text, err := textfile.Read(path, maxKeyFile)
	if err != nil {
		return key{}, fmt.Errorf("%w: %w", publish.ErrKey, err)
	}
	k, err := parseKey(string(text))
	if err != nil {
		return key{}, fmt.Errorf("%w: %s: %w", publish.ErrKey, path, err)
	}
	return k, nil
}

// parseKey reads a key as BIND, Knot and NSD have it in their configuration, or as dig and kdig take it.
// Its errors quote nothing, since any part of a damaged file may be the secret.
func parseKey(text string) (key, error) {
	lines := strings.FieldsFunc(yamlComment.ReplaceAllString(text, ""), func(r rune) bool { return r == '\r' || r == '\n' })
	words := strings.Fields(strings.Join(lines, " "))
	var fields map[string]string
	switch {
	case len(words) == 0:
		return key{}, errors.New("the file holds no key")
	case strings.EqualFold(words[0], "key:"):
		fields = readYAMLKey(lines)
	case len(words) == 1 && strings.Contains(words[0], ":"):
		fields = readKeyLine(words[0])
	default:
		fields = readBINDKey(text)
	}
	if fields == nil {
		return key{}, errors.New(`expected one key as tsig-keygen or "keymgr -t" writes it, and nothing else`)
	}

	// A server that truncates its signatures, as for hmac-sha256-128, takes whole ones and answers in kind (RFC 8945, 7).
	algorithm := truncation.ReplaceAllString(fields["algorithm"], "")
	k := key{name: dns.CanonicalName(fields["name"]), algorithm: dns.CanonicalName(algorithm), secret: strings.Join(strings.Fields(fields["secret"]), "")}
	if !names.IsDomain(strings.TrimSuffix(k.name, ".")) {
		return key{}, errors.New("the key's name is not a domain name")
	}
	if hashes[k.algorithm] == nil {
		return key{}, errors.New("expected the algorithm hmac-sha256, hmac-sha384, hmac-sha512, hmac-sha224 or hmac-sha1")
	}
	if _, err := base64.StdEncoding.DecodeString(k.secret); err != nil || k.secret == "" {
		return key{}, errors.New("expected a secret in base64")
	}
	return k, nil
}

var (
	// bindToken matches a quoted string, a comment of any of BIND's three kinds, a sign or a word.
	bindToken   = regexp.MustCompile(`"[^"]*"|#[^\r\n]*|//[^\r\n]*|(?s:/\*.*?\*/)|[{};]|[^\s\pZ{};"#]+`)
	yamlComment = regexp.MustCompile(`#[^\r\n]*|(?m:^---)`)
	truncation  = regexp.MustCompile(`-\d+$`)
)

// readBINDKey reads
//
//	key "NAME" { algorithm ALGORITHM; secret "BASE64"; };
func readBINDKey(text string) map[string]string {
	var words []string
	for _, word := range bindToken.FindAllString(text, -1) {
		isComment := strings.HasPrefix(word, "#") || strings.HasPrefix(word, "//") || strings.HasPrefix(word, "/*")
		if !isComment && word != ";" {
			words = append(words, strings.Trim(word, `"`))
		}
	}
	if len(words) != 8 || !strings.EqualFold(words[0], "key") || words[2] != "{" || words[7] != "}" {
		return nil
	}
	return map[string]string{"name": words[1], strings.ToLower(words[3]): words[4], strings.ToLower(words[5]): words[6]}
}

// readYAMLKey reads Knot's "key:" section, and NSD's, which has "name" for "id". Neither is quite YAML.
func readYAMLKey(lines []string) map[string]string {
	fields := map[string]string{}
	for _, line := range lines {
		label, value, _ := strings.Cut(line, ":")
		label = strings.ToLower(strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(label), "-")))
		if label == "id" {
			label = "name"
		}
		if _, repeated := fields[label]; repeated && label != "" {
			return nil
		}
		fields[label] = strings.Trim(strings.TrimSpace(value), `"'`)
	}
	return fields
}

// readKeyLine reads [ALGORITHM:]NAME:BASE64.
func readKeyLine(line string) map[string]string {
	parts := strings.Split(line, ":")
	if len(parts) == 2 {
		parts = slices.Insert(parts, 0, dns.HmacSHA256)
	}
	if len(parts) != 3 {
		return nil
	}
	return map[string]string{"algorithm": parts[0], "name": parts[1], "secret": parts[2]}
}
