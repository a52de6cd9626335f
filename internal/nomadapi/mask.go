package nomadapi

import (
	"encoding/base64"
	"strconv"
	"strings"
)

// maxDetail is how much of an error's text is kept.
const maxDetail = 600

// mask hides the credentials of a request in the text of its error: a proxy may echo
// them anywhere. It shortens the text only afterwards, or half a secret could remain.
func mask(detail, token, basicAuth string) string {
	_, password, _ := strings.Cut(basicAuth, ":")
	for _, secret := range []string{token, base64.StdEncoding.EncodeToString([]byte(basicAuth)), password} {
		// Go's errors quote what they were sent, and ours quote those.
		for range 3 {
			if secret != "" {
				detail = strings.ReplaceAll(detail, secret, strings.Repeat("*", len(secret)))
			}
			quoted := strconv.Quote(secret)
			secret = quoted[1 : len(quoted)-1]
		}
	}
	if len(detail) > maxDetail {
		return strings.ToValidUTF8(detail[:maxDetail], "") + "..."
	}
	return detail
}
