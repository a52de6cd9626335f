package rig

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// Browser is a tab of Chromium. It speaks the few messages of the DevTools protocol that the
// tests need, over a pipe: a library for all of it takes longer to compile than they to run.
type Browser struct {
	// Complaints are what Chromium has logged, such as a breach of a page's policy.
	Complaints []string

	requests, replies *os.File
	reader            *bufio.Reader
	session           string
	calls, loads      int
}

// StartBrowser starts a Chromium that can reach nothing but 127.0.0.1.
func StartBrowser(t T) *Browser {
	t.Helper()
	dir := Dir(t)
	theirRequests, requests, err := os.Pipe()
	Must(t, err)
	replies, theirReplies, err := os.Pipe()
	Must(t, err)
	log, err := os.Create(filepath.Join(dir, "output.log"))
	Must(t, err)
	// It shows only our own page, and its sandbox does not start as root.
	cmd := exec.Command(Tool(t, "chromium"), "--remote-debugging-pipe", "--no-sandbox", "--user-data-dir="+dir,
		"--disable-background-networking", "--disable-component-update", "--no-proxy-server", "--no-first-run",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu", "--disable-dev-shm-usage",
		"--hide-scrollbars", "--font-render-hinting=none", "about:blank")
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(CleanEnv(), "HOME="+dir, "TMPDIR="+dir, "DBUS_SYSTEM_BUS_ADDRESS=disabled:", "DBUS_SESSION_BUS_ADDRESS=disabled:"), log
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{theirRequests, theirReplies}, &syscall.SysProcAttr{Setpgid: true}
	Must(t, errors.Join(cmd.Start(), theirRequests.Close(), theirReplies.Close(), log.Close()))
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_, _, _ = cmd.Wait(), requests.Close(), replies.Close()
		if output, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("Chromium's log:\n%s", output)
		}
	})

	b := &Browser{requests: requests, replies: replies, reader: bufio.NewReader(replies)}
	tab := b.call(t, "Target.createTarget", `{"url": "about:blank"}`).TargetID
	b.session = b.call(t, "Target.attachToTarget", fmt.Sprintf(`{"targetId": %q, "flatten": true}`, tab)).SessionID
	b.call(t, "Page.enable", "{}")
	b.call(t, "Log.enable", "{}")
	b.call(t, "Emulation.setFocusEmulationEnabled", `{"enabled": true}`)
	return b
}

// browserResult has the fields of all results that are read.
type browserResult struct {
	TargetID, SessionID, ErrorText string
	Data                           []byte
	Result                         struct{ Value json.RawMessage }
	ExceptionDetails               json.RawMessage
}

type browserMessage struct {
	ID     int
	Method string
	Params struct{ Entry struct{ Source, Text string } }
	Result browserResult
	Error  json.RawMessage
}

func (b *Browser) call(t T, method, params string) browserResult {
	t.Helper()
	b.calls++
	session := ""
	if b.session != "" {
		session = fmt.Sprintf(`"sessionId": %q, `, b.session)
	}
	_, err := fmt.Fprintf(b.requests, `{"id": %d, %s"method": %q, "params": %s}`+"\x00", b.calls, session, method, params)
	Must(t, err)
	for {
		if m := b.read(t); m.ID == b.calls {
			if m.Error != nil || m.Result.ErrorText != "" || m.Result.ExceptionDetails != nil {
				t.Fatalf("%s %s: %s%s%s", method, params, m.Error, m.Result.ErrorText, m.Result.ExceptionDetails)
			}
			return m.Result
		}
	}
}

func (b *Browser) read(t T) (m browserMessage) {
	t.Helper()
	Must(t, b.replies.SetReadDeadline(time.Now().Add(Patience)))
	text, err := b.reader.ReadBytes(0)
	Must(t, err)
	Must(t, json.Unmarshal(text[:len(text)-1], &m))
	switch m.Method {
	case "Page.loadEventFired":
		b.loads++
	case "Log.entryAdded":
		b.Complaints = append(b.Complaints, m.Params.Entry.Source+": "+m.Params.Entry.Text)
	}
	return m
}

// Navigates runs an action, and waits for the page that it leads to.
func (b *Browser) Navigates(t T, action func()) {
	t.Helper()
	before := b.loads
	for action(); b.loads == before; {
		b.read(t)
	}
}

// Open loads a page.
func (b *Browser) Open(t T, url string) {
	t.Helper()
	b.Navigates(t, func() { b.call(t, "Page.navigate", fmt.Sprintf(`{"url": %q}`, url)) })
	Eventually(t, func() error { // The load may have been that of the first, blank page.
		if state := b.Eval(t, "document.readyState"); state != "complete" {
			return fmt.Errorf("the page is %s", state)
		}
		return nil
	})
}

// Emulate sets the screen's size, and the colour scheme to "light" or "dark".
func (b *Browser) Emulate(t T, width, height int, scheme string) {
	t.Helper()
	b.call(t, "Emulation.setDeviceMetricsOverride", fmt.Sprintf(`{"width": %d, "height": %d, "deviceScaleFactor": 2, "mobile": false}`, width, height))
	b.call(t, "Emulation.setEmulatedMedia", fmt.Sprintf(`{"features": [{"name": "prefers-color-scheme", "value": %q}]}`, scheme))
}

// Eval returns the value of a JavaScript expression, as text.
func (b *Browser) Eval(t T, expression string) (value string) {
	t.Helper()
	quoted, err := json.Marshal("String(" + expression + ")")
	Must(t, err)
	Must(t, json.Unmarshal(b.call(t, "Runtime.evaluate", fmt.Sprintf(`{"expression": %s}`, quoted)).Result.Value, &value))
	return value
}

// Press presses "Tab" or "Enter".
func (b *Browser) Press(t T, key string) {
	t.Helper()
	event := map[string]string{"Tab": `"windowsVirtualKeyCode": 9`, "Enter": `"windowsVirtualKeyCode": 13, "text": "\r"`}[key]
	b.call(t, "Input.dispatchKeyEvent", fmt.Sprintf(`{"type": "keyDown", "key": %q, %s}`, key, event))
}

// Type enters text where the focus is.
func (b *Browser) Type(t T, text string) {
	t.Helper()
	b.call(t, "Input.insertText", fmt.Sprintf(`{"text": %q}`, text))
}

// Screenshot returns the screen as a PNG file.
func (b *Browser) Screenshot(t T) []byte {
	t.Helper()
	return b.call(t, "Page.captureScreenshot", "{}").Data
}
