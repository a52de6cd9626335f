package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

var screenshots = flag.String("screenshots", "", "a folder in which TestSeeingWhatIsDown leaves a picture of each page")

// Each of these scripts returns what is wrong with the page, or nothing.
const (
	sticksOut = `[...document.querySelectorAll("main *, header *")].filter(e => !e.closest("thead, select") &&
		e.getBoundingClientRect().right > document.documentElement.clientWidth + 1).map(e => e.outerHTML.slice(0, 80))`

	// WCAG asks for 4.5 to 1.
	lowContrast = `(() => {
		const light = colour => colour.match(/[\d.]+/g).slice(0, 3).map(c => c / 255).map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
			.reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
		const behind = e => (colour => colour == "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : colour)(getComputedStyle(e).backgroundColor);
		return [...document.querySelectorAll("body *")].filter(e => [...e.childNodes].some(n => n.nodeType == Node.TEXT_NODE && n.data.trim()))
			.filter(e => (ratio => Math.max(ratio, 1 / ratio) < 4.5)(light(getComputedStyle(e).color) / light(behind(e)))).map(e => e.outerHTML.slice(0, 80));
	})()`

	unlabelled = `[...document.querySelectorAll("input:not([type=hidden]), select, a, button, .badge")]
		.filter(e => !(e.matches("input, select") ? e.ariaLabel || e.labels.length : e.textContent.trim())).map(e => e.outerHTML)`

	notOneHeading = `document.querySelectorAll("h1").length == 1 ? "" : "the number of h1"`
)

var pageFaults = map[string]string{"sticks out": sticksOut, "is too faint": lowContrast, "has no label": unlabelled, "is wrong": notOneHeading}

func browse(t *testing.T, s *statusSite) {
	b, page := rig.StartBrowser(t), pageOf(s.hub)
	text := func() string { return b.Eval(t, "document.body.innerText") }
	tabTo := func(t *testing.T, selector string) {
		t.Helper()
		for range 40 {
			if b.Press(t, "Tab"); b.Eval(t, fmt.Sprintf("document.activeElement.matches(%q)", selector)) == "true" {
				if b.Eval(t, "getComputedStyle(document.activeElement).outlineStyle") == "none" {
					t.Errorf("%s does not show that it has the focus", selector)
				}
				return
			}
		}
		t.Fatalf("the keyboard does not reach %s", selector)
	}
	enter := func(t *testing.T) { b.Navigates(t, func() { b.Press(t, "Enter") }) }

	t.Run("the keyboard leads from the first problem to the failing check", func(t *testing.T) {
		b.Open(t, page)
		expectText(t, b.Eval(t, `document.querySelector("main li").innerText`), "Down", "checkout has no healthy instance")
		tabTo(t, ".problems a")
		enter(t)
		expectText(t, text(), "Withheld", s.nodeName, fmt.Sprint(s.backend.ip, ":", s.backend.port), oddCheck, "Lost its last healthy instance")
		if got := b.Eval(t, `document.title + document.querySelectorAll("main img").length`); got != "checkout · coredns-nomad0" {
			t.Errorf("a check's name has become markup: %q", got)
		}
	})
	t.Run("the forms", func(t *testing.T) {
		b.Open(t, page)
		tabTo(t, "[name=search]")
		b.Type(t, "STEAD")
		enter(t)
		if got := b.Eval(t, `[...document.querySelectorAll("tbody th")].map(e => e.innerText)`); got != "steady" {
			t.Errorf("the search finds %q", got)
		}
		tabTo(t, "[href='/why']")
		enter(t)
		tabTo(t, "[name=name]")
		b.Type(t, "checkout.service.nomad")
		enter(t)
		expectText(t, text(), "does not resolve", "checkout exists in the namespace shop")
	})
	if len(b.Complaints) > 0 {
		t.Errorf("Chromium complains: %q", b.Complaints)
	}

	t.Run("every page can be read, light and dark, wide and narrow", func(t *testing.T) {
		for name, path := range map[string]string{
			"home": "/", "empty": "/?search=nothing", "service": "/services/shop/checkout", "long": "/services/shop/" + strings.Repeat("long", 15),
			"why": "/why?name=checkout.service.shop.nomad", "mistake": "/why?name=a..b", "cluster": "/cluster", "missing": "/services/shop/none",
		} {
			b.Open(t, page+path)
			backgrounds := map[string]bool{}
			for _, screen := range []struct {
				width  int
				scheme string
			}{{1200, "light"}, {1200, "dark"}, {360, "light"}, {360, "dark"}} {
				b.Emulate(t, screen.width, 900, screen.scheme)
				backgrounds[b.Eval(t, "getComputedStyle(document.body).backgroundColor")] = true
				for fault, script := range pageFaults {
					if found := b.Eval(t, script); found != "" {
						t.Errorf("%s, %v: this %s: %s", path, screen, fault, found)
					}
				}
				if *screenshots != "" {
					rig.Must(t, os.WriteFile(filepath.Join(*screenshots, fmt.Sprint(name, "-", screen.width, screen.scheme, ".png")), b.Screenshot(t), 0o644))
				}
			}
			if len(backgrounds) != 2 {
				t.Errorf("%s has the backgrounds %v, want one for each scheme", path, backgrounds)
			}
			for _, private := range s.private {
				if strings.Contains(b.Eval(t, "document.documentElement.outerHTML"), private) {
					t.Errorf("%s shows %q", path, private)
				}
			}
		}
	})
	t.Run("those scripts find the faults of a spoilt page", func(t *testing.T) {
		b.Eval(t, `document.querySelector("main").insertAdjacentHTML("beforeend", "<h1 id=spoilt>x<input></h1>")`)
		b.Eval(t, `Object.assign(spoilt.style, {width: "200vw", color: "#333", background: "#444"})`)
		for fault, script := range pageFaults {
			if b.Eval(t, script) == "" {
				t.Errorf("nothing %s", fault)
			}
		}
	})
	t.Run("the policy stops a script that gets into the page", func(t *testing.T) {
		const inject = `(document.body.append(Object.assign(document.createElement("script"), {text: "document.title = 'ran'"})), document.title)`
		if b.Eval(t, inject) == "ran" {
			t.Error("it ran")
		}
	})
}
