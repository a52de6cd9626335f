// Command screenshot is what "make screenshot" runs: it takes a picture of the demo's status page.
package main

import (
	"os"
	"regexp"
	"strconv"
	"syscall"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const width = 1100

func main() {
	rig.Main(func(t rig.T) {
		if len(os.Args) != 2 {
			t.Fatalf("usage: screenshot FILE")
		}
		demo := rig.Start(t, rig.RepoPath(t, "bin/demo"), "run", rig.Tool(t, "nomad"), rig.RepoPath(t, "bin/coredns"))
		t.Cleanup(func() {
			demo.Signal(t, syscall.SIGINT)
			demo.Wait(t)
		})
		browser := rig.StartBrowser(t)
		browser.Emulate(t, width, 600, "light")
		browser.Open(t, regexp.MustCompile(`http://\S+`).FindString(demo.WaitForLog(t, "The status page")))
		height, err := strconv.Atoi(browser.Eval(t, `Math.ceil(document.querySelector("table").getBoundingClientRect().bottom)`))
		rig.Must(t, err)
		browser.Emulate(t, width, height+24, "light")
		rig.Must(t, os.WriteFile(os.Args[1], browser.Screenshot(t), 0o644))
	})
}
