package virtual

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

// The holders file has this line, and then "ADDRESS RESERVED-UNTIL NAME" for each rule.
const holdersHeader = "coredns-nomad holders 1"

// saveGap is the least time between two saves.
const saveGap = 5 * time.Second

// loadHolders returns none if the kernel's are live, and so at least as new.
func (r *Router) loadHolders(live bool) rules {
	path := r.options.HoldersFile
	if live || path == "" {
		return newRules()
	}
	saved, err := readHolders(path, r.options.Memory.Limit())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.options.Log.Warningf("Cannot read all of %q, so virtual names whose candidates collide may change their addresses: %v", path, err)
	}
	return saved
}

// readHolders returns what it could read, also with an error.
func readHolders(path string, bytes int) (rules, error) {
	all := newRules()
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return all, errors.New("it is not a regular file")
	}
	file, err := os.Open(path)
	if err != nil {
		return all, err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	if !lines.Scan() || lines.Text() != holdersHeader {
		return all, fmt.Errorf("its first line is not %q", holdersHeader)
	}
	for lines.Scan() {
		var text string
		var r rule
		_, err := fmt.Sscan(lines.Text(), &text, &r.reservedUntil, &r.holder)
		ip, _ := netip.ParseAddr(text)
		if err != nil || !ip.Is4() || !r.holder.valid() {
			return all, fmt.Errorf("got the line %.80q, expected an address, a time and a name", lines.Text())
		}
		r.address = addressOf(ip)
		if err := all.inherit(r, &bytes); err != nil {
			return all, err
		}
	}
	return all, lines.Err()
}

var errNoRoom = errors.New("there are more than fit into the memory for virtual addresses")

// inherit adds a holder, without routes, and takes its cost from the bytes that are left.
func (all rules) inherit(r rule, bytes *int) error {
	if r.held() {
		r.plan = inheritedPlan()
		*bytes -= nameBytes + 2*len(r.holder)
	} else {
		*bytes -= reservationCost(r.holder)
	}
	if *bytes < 0 {
		return errNoRoom
	}
	all.Set(r)
	return nil
}

func (r *Router) saveHolders(ctx context.Context, changed wait.Signal) {
	path, failing := r.options.HoldersFile, false
	for path != "" {
		select {
		case <-changed:
		case <-ctx.Done():
			if len(changed) == 0 {
				return
			}
			continue
		}
		err := writeHolders(path, r.answers.Load().rules)
		if err != nil && !failing {
			r.options.Log.Warningf("Cannot write %q: %v. To fix: check the folder's permissions and free space", path, err)
		}
		failing = err != nil
		if wait.Sleep(ctx, saveGap) && failing {
			changed.Send()
		}
	}
}

// writeHolders uses one temporary name, so that crashes pile up no files.
func writeHolders(path string, all rules) error {
	file, err := os.OpenFile(path+".tmp", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(file)
	_, _ = fmt.Fprintln(out, holdersHeader)
	for r := range all.Scan {
		_, _ = fmt.Fprintln(out, r.address, r.reservedUntil, r.holder) // Flush returns any error.
	}
	if err := errors.Join(out.Flush(), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
