package nomadapi

import (
	"errors"
	"fmt"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/textfile"
)

// maxTokenFile is far above a workload identity's 1 KiB or so.
const maxTokenFile = 64 << 10

// CheckToken reports whether token could go into an HTTP header, without repeating it.
func CheckToken(token string) error {
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return errors.New("expected one word of printable ASCII, the token's secret ID")
	}
	return nil
}

// ReadTokenFile returns the token in a file, whatever byte order mark and white
// space an editor or a shell put around it.
func ReadTokenFile(path string) (string, error) {
	text, err := textfile.Read(path, maxTokenFile)
	if err != nil {
		return "", err
	}
	token := strings.TrimSpace(string(text))
	if strings.HasPrefix(token, "NOMAD_TOKEN=") || strings.ContainsAny(token, `"'`) {
		return "", fmt.Errorf("%s: expected the token alone, without quotes or a variable's name", path)
	}
	if token == "" {
		return "", fmt.Errorf("%s is empty: expected a token", path)
	}
	if err := CheckToken(token); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return token, nil
}
