package e2e

import (
	"fmt"
	"go/scanner"
	"go/token"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
	"github.com/corednsnomad/coredns-nomad/test/rig/stage"
)

func manualPages(t *testing.T) []string {
	t.Helper()
	var pages []string
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/internals/*.md"} {
		found, err := fs.Glob(os.DirFS(rig.RepoPath(t, ".")), pattern)
		rig.Must(t, err)
		pages = append(pages, found...)
	}
	if len(pages) == 0 {
		t.Fatal("found no page of the manual")
	}
	return pages
}

// A block fenced as corefile may be a whole Corefile, the inside of a server
// block with a nomad stanza, or the inside of that stanza.
func TestDocumentedCorefilesServe(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{})
	nomad.Run(t, rig.Job{ID: "web", Services: []rig.Service{{Name: "web", Address: "10.0.0.1", Port: 80}}})
	site := stage.New(t, nomad)

	t.Run("deploy/Corefile", func(t *testing.T) {
		server := site.Start(t, rig.ReadFile(t, "deploy/Corefile"))
		server.Await(t, "_web._tcp.service.nomad", dns.TypeSRV, "1 1 80 10-0-0-1-80.addr.nomad.")
		server.Expect(t, "example.test", dns.TypeA, stage.UpstreamAnswer)
		expectQuietLog(t, server.CoreDNS)
	})
	for _, name := range manualPages(t) {
		for _, block := range rig.ReadPage(t, name).Blocks {
			if block.Language == "corefile" {
				t.Run(fmt.Sprintf("%s:%d", name, block.Line), func(t *testing.T) {
					expectStanzasServe(t, site.Start(t, block.Text))
				})
			}
		}
	}
}

func expectStanzasServe(t *testing.T, server *stage.Server) {
	t.Helper()
	for _, stanza := range server.Stanzas {
		if stanza.Guarded {
			continue
		}
		for _, zone := range stanza.Zones {
			stanza.Await(t, "ns.addr."+zone, dns.TypeA, "127.0.0.1")
			if !stanza.Narrowed {
				stanza.Await(t, "web.service."+strings.TrimPrefix(zone, "service."), dns.TypeA, "10.0.0.1")
			}
		}
	}
	expectQuietLog(t, server.CoreDNS)
}

// The page quotes the plugin in backticks, in the first column of its tables and after "the log has".
func TestTroubleshootingQuotesThePlugin(t *testing.T) {
	t.Parallel()
	texts := pluginTexts(t)
	const quote = "`([A-Za-z][^`]* [^`]*)`"
	for _, match := range repoFileMatches(t, "docs/troubleshooting.md", `(?:\n\| |log has )`+quote+"(?: or "+quote+")?") {
		for _, quoted := range match[1:] {
			isCommand := strings.HasPrefix(quoted, "nomad ")
			if !isCommand && !slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, quoted) }) {
				t.Errorf("the plugin never says %q", quoted)
			}
		}
	}
}

// pluginTexts returns the string literals of this module's files that go into the program.
func pluginTexts(t *testing.T) (texts []string) {
	t.Helper()
	const ownFiles = `{{if and .Module .Module.Main}}{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`
	files, err := exec.Command("go", "list", "-deps", "-f", ownFiles, rig.RepoPath(t, "cmd/coredns")).Output()
	rig.Must(t, err)
	for file := range strings.Lines(string(files)) {
		source, err := os.ReadFile(strings.TrimSpace(file))
		rig.Must(t, err)
		var tokens scanner.Scanner
		tokens.Init(token.NewFileSet().AddFile(file, -1, len(source)), source, nil, 0)
		for _, kind, literal := tokens.Scan(); kind != token.EOF; _, kind, literal = tokens.Scan() {
			if kind == token.STRING {
				text, err := strconv.Unquote(literal)
				rig.Must(t, err)
				texts = append(texts, text)
			}
		}
	}
	return texts
}

var (
	markdownCode    = regexp.MustCompile("`[^`\n]*`")
	markdownLink    = regexp.MustCompile(`(?m)\]\(([^)\s]+)[^)]*\)|^\[[^\]^]+\]:\s+(\S+)`)
	markdownHeading = regexp.MustCompile(`(?m)^#+\s+(.*)$`)
	notInAnchor     = regexp.MustCompile(`\]\([^)]*\)|[^\pL\pN _-]`)
)

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	t.Parallel()
	for _, name := range manualPages(t) {
		prose := markdownCode.ReplaceAllString(rig.ReadPage(t, name).Prose, "")
		for _, match := range markdownLink.FindAllStringSubmatch(prose, -1) {
			link, err := url.Parse(match[1] + match[2])
			rig.Must(t, err)
			if link.IsAbs() {
				continue
			}
			target := name
			if link.Path != "" {
				target = path.Join(path.Dir(name), link.Path)
			}
			if _, err := fs.Stat(os.DirFS(rig.RepoPath(t, ".")), target); err != nil {
				t.Errorf("%s links to %s: %v", name, link, err)
			} else if link.Fragment != "" && path.Ext(target) == ".md" && !slices.Contains(headingAnchors(t, target), link.Fragment) {
				t.Errorf("%s links to %s, but the headings there are %q", name, link, headingAnchors(t, target))
			}
		}
	}
}

// headingAnchors spells the headings of a page as GitHub does in links.
func headingAnchors(t *testing.T, page string) []string {
	t.Helper()
	var anchors []string
	seen := map[string]int{}
	for _, heading := range markdownHeading.FindAllStringSubmatch(rig.ReadPage(t, page).Prose, -1) {
		anchor := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-")
		if seen[anchor]++; seen[anchor] > 1 {
			anchor = fmt.Sprint(anchor, "-", seen[anchor]-1)
		}
		anchors = append(anchors, anchor)
	}
	return anchors
}
