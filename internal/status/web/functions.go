package web

import (
	"fmt"
	"html/template"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/status"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

var functions = template.FuncMap{
	"add":          func(a, b int) int { return a + b },
	"age":          status.Age,
	"capital":      func(text string) string { return strings.ToUpper(text[:min(len(text), 1)]) + text[min(len(text), 1):] },
	"clock":        func(t time.Time) string { return t.UTC().Format("15:04:05 UTC") },
	"count":        count,
	"hostPort":     func(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) },
	"listedStates": func() []status.State { return listedStates },
	"previous":     func(offset int) int { return max(offset-status.MaxInstances, 0) },
	"part":         func(part, whole int) string { return percent(min(float64(part)/float64(max(whole, 1)), 1)) },
	"percent":      percent,
	"plural":       status.Plural,
	"servicePath":  servicePath,
	"short":        func(id string) string { return id[:min(len(id), 8)] },
	"size":         size,
	"statusText":   http.StatusText,
	"timestamp":    func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
	"tone":         func(word string) string { return tones[word] },
	"link":         withParameter,
}

// tones give each word of a status its colour, and an icon of its own shape. Any other is neutral.
var tones = map[string]string{
	"healthy": "good", "served": "good", "current": "good", "published": "good", "up": "good", status.NoError: "good",
	"degraded": "warn", "warning": "warn", "stale": "warn", "skipped": "warn", "unusable": "warn",
	"foreign": "warn", "contested": "warn", "refused": "warn", "unreadable": "warn", "rejected": "warn",
	"down": "bad", "critical": "bad", "withheld": "bad", "unhealthy": "bad", "loading": "bad", "expired": "bad",
	status.NXDomain: "bad", status.ServFail: "bad",
}

func percent(share float64) string {
	if share > 0 && share < 0.01 {
		return fmt.Sprintf("%.2f%%", 100*share)
	}
	return fmt.Sprintf("%.0f%%", 100*share)
}

func size(bytes int) string {
	if bytes < 1<<20 {
		return fmt.Sprintf("%d KiB", bytes>>10)
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", float64(bytes)/(1<<20)), ".0") + " MiB"
}

// count groups the digits in threes.
func count(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", count(n/1000), n%1000)
}

func servicePath(cluster, namespace, name string) string {
	path := "/services/" + url.PathEscape(namespace) + "/" + url.PathEscape(name)
	if cluster != view.Home {
		path += "?cluster=" + url.QueryEscape(cluster)
	}
	return path
}

// withParameter returns a link to the same page. Any change but that of from leads to the start of the list.
func withParameter(query url.Values, name, value string) string {
	query = maps.Clone(query)
	query.Del("from")
	query.Set(name, value)
	maps.DeleteFunc(query, func(_ string, values []string) bool { return values[0] == "" })
	return "?" + query.Encode()
}
