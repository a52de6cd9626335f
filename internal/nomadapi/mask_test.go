package nomadapi

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
)

func TestEchoedCredentialsAreMaskedInEveryKindOfError(t *testing.T) {
	const ok = "HTTP/1.1 200 OK\r\nX-Nomad-Index: 7\r\n"
	replies := map[string]string{
		"the status line":       "%s\r\n\r\n",
		"the status code":       "HTTP/1.1 %s\r\n\r\n",
		"a long status line":    strings.Repeat("x", maxDetail-70) + "%s\r\n\r\n",
		"a header":              ok + "%s\r\n\r\n",
		"the length":            ok + "Content-Length: %s\r\n\r\n",
		"the transfer encoding": ok + "Transfer-Encoding: %s\r\n\r\n",
		"a trailer":             ok + "Transfer-Encoding: chunked\r\n\r\n0\r\n%s\r\n\r\n",
		"an error's body":       "HTTP/1.1 502 Bad Gateway\r\n\r\n%s",
		"a member's name":       ok + "\r\n" + `[{"%s": x}]`,
		"a service's name":      ok + "\r\n" + `[{"ServiceName": "%s"}]`,
	}
	const quotable, password = `Secret"with\quotes`, "Passw0rd-of-the-proxy"
	for token, echoes := range map[string][]string{
		secret:   {secret, password, base64.StdEncoding.EncodeToString([]byte("ops:" + password))},
		quotable: {quotable},
	} {
		for _, echoed := range echoes {
			for place, reply := range replies {
				synctest.Test(t, func(t *testing.T) {
					client := answeredBy(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
						conn, _, _ := http.NewResponseController(w).Hijack()
						_, _ = fmt.Fprintf(conn, reply, echoed)
						_ = conn.Close()
					}), Connection{Token: token, BasicAuth: "ops:" + password})
					_, _, err := client.Get(t.Context(), web, "", Read{})
					if err == nil || strings.Contains(err.Error(), echoed[:6]) || len(err.Error()) > 2*maxDetail {
						t.Errorf("with %s in %s: got %v", echoed, place, err)
					}
				})
			}
		}
	}
}
