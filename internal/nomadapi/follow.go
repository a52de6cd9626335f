package nomadapi

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/google/renameio/v2/maybe"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	// variableWait is the longest that Nomad holds a blocking query.
	variableWait     = 5 * time.Minute
	minVariablePause = time.Second
	maxVariablePause = 30 * time.Second
)

// Follow reports what Read would return: at once, after each change, and otherwise
// every five minutes. It returns when ctx ends.
func (i Item) Follow(ctx context.Context, report func(text string, err error)) {
	var seen uint64
	for pause := minVariablePause; ; {
		text, index, err := i.read(ctx, Read{After: seen, Wait: variableWait})
		if ctx.Err() != nil {
			return
		}
		report(text, err)
		if seen = index; seen == 0 {
			pause = min(2*pause, maxVariablePause)
		} else {
			pause = minVariablePause
		}
		if !wait.Sleep(ctx, wait.Jitter(pause/2, pause)) {
			return
		}
	}
}

// CopyTo keeps a private file equal to the item until ctx ends. While the item
// cannot be read, the file stays as it is.
func (i Item) CopyTo(ctx context.Context, file string, log registry.Logger) {
	failing := false
	i.Follow(ctx, func(text string, err error) {
		if held, _ := os.ReadFile(file); err == nil && string(held) != text {
			if err = maybe.WriteFile(file, []byte(text), 0o600); err == nil {
				log.Infof("Copied %s from the variable %s", i.Name, i.Path)
			}
		}
		switch {
		case err == nil || failing:
		case errors.Is(err, fs.ErrNotExist):
			log.Infof("There is no variable %s yet, from which to copy %s", i.Path, i.Name)
		default:
			log.Warningf("Cannot copy %s from the variable %s, and will keep trying: %v", i.Name, i.Path, err)
		}
		failing = err != nil
	})
}
