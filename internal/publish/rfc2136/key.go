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

// token matches a quoted string, a comment of any of BIND's three kinds, a sign or a word.
var token = regexp.MustCompile(`"[^"]*"|#[^\r\n]*|//[^\r\n]*|(?s:/\*.*?\*/)|[{};]|[^\s\pZ{};"#]+`)

// parseKey reads
//
//	key "NAME" { algorithm ALGORITHM; secret "BASE64"; };
//
// Its errors quote nothing, since any part of a damaged file may be the secret.
func parseKey(text string) (key, error) {
	var words []string
	for _, word := range token.FindAllString(text, -1) {
		isComment := strings.HasPrefix(word, "#") || strings.HasPrefix(word, "//") || strings.HasPrefix(word, "/*")
		if !isComment && word != ";" {
			words = append(words, strings.Trim(word, `"`))
		}
	}
	if len(words) == 0 {
		return key{}, errors.New("the file holds no key")
	}
	if len(words) != 8 || !strings.EqualFold(words[0], "key") || words[2] != "{" || words[7] != "}" {
		return key{}, errors.New(`expected one key as tsig-keygen writes it: key "NAME" { algorithm hmac-sha256; secret "..."; }; and nothing else`)
	}
	fields := map[string]string{strings.ToLower(words[3]): words[4], strings.ToLower(words[5]): words[6]}
	k := key{
		name:      dns.CanonicalName(words[1]),
		algorithm: dns.CanonicalName(fields["algorithm"]),
		secret:    strings.Join(strings.Fields(fields["secret"]), ""),
	}
	if !names.IsDomain(strings.TrimSuffix(k.name, ".")) {
		return key{}, errors.New("the key's name is not a domain name")
	}
	if !slices.Contains([]string{dns.HmacSHA1, dns.HmacSHA224, dns.HmacSHA256, dns.HmacSHA384, dns.HmacSHA512}, k.algorithm) {
		return key{}, errors.New("expected the algorithm hmac-sha256, hmac-sha384, hmac-sha512, hmac-sha224 or hmac-sha1")
	}
	if _, err := base64.StdEncoding.DecodeString(k.secret); err != nil || k.secret == "" {
		return key{}, errors.New("expected a secret in base64")
	}
	return k, nil
}
