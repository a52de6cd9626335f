package secret

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	filePeriod = time.Second
	// variableGap is the least time between two reads of the variable.
	variableGap = 2 * time.Second
	// maxRetry is the longest pause while the variable cannot be read.
	maxRetry = time.Minute
	// copyPeriod is how often the file is compared with the variable as it was last read.
	copyPeriod = time.Minute
)

// Variable is the Nomad variable that holds the secrets.
type Variable interface {
	// Read returns fs.ErrNotExist if there is none.
	Read(ctx context.Context) (string, error)
	// Create stores the text unless there is one already, and returns what is there then.
	Create(ctx context.Context, text string) (string, error)
}

// Options say where the secrets are. With both, the file is a copy of the variable.
type Options struct {
	File     string
	Variable Variable
	Log      registry.Logger
}

// Keeper keeps a Ring current. Secrets that it has once read stay until others can be read.
type Keeper struct {
	Ring
	options Options
	reread  wait.Signal
	loaded  chan struct{}

	// The rest belongs to Run.
	secrets              []string
	failing, copyFailing bool
}

// NewKeeper returns a keeper that has the file's secrets, if there are any.
func NewKeeper(options Options) *Keeper {
	k := &Keeper{options: options, reread: wait.NewSignal(), loaded: make(chan struct{})}
	if options.File != "" {
		// Run tells of a failure, unless the variable makes up for it.
		_ = k.readFile()
	}
	return k
}

// Loaded is closed once there is a secret.
func (k *Keeper) Loaded() <-chan struct{} { return k.loaded }

// Reread asks for the variable to be read again soon. Nothing else reads it after the
// first time, since thousands of peers that polled it would burden Nomad's servers.
func (k *Keeper) Reread() { k.reread.Send() }

// Run returns when ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	switch {
	case k.options.Variable != nil:
		k.followVariable(ctx)
	case k.options.File != "":
		for ok := true; ok; ok = wait.Sleep(ctx, filePeriod) {
			k.note(k.readFile(), "write one secret a line to key_file")
		}
	default:
		k.note(errors.New("neither key_file nor key_variable is set"), "set one of them")
	}
}

func (k *Keeper) followVariable(ctx context.Context) {
	for pause := variableGap; ; {
		err := k.readVariable(ctx)
		if ctx.Err() != nil {
			return
		}
		k.note(err, "let the token read key_variable, and write it if it does not exist")
		if err == nil {
			pause = variableGap
			k.keepCopyUntilReread(ctx)
		}
		// The jitter spreads the reads of all the peers that learn of a rotation at once.
		if !wait.Sleep(ctx, wait.Jitter(pause/2, pause*3/2)) {
			return
		}
		pause = min(2*pause, maxRetry)
	}
}

func (k *Keeper) readFile() error {
	secrets, err := ReadFile(k.options.File)
	if err != nil {
		return fmt.Errorf("key_file: %w", err)
	}
	return k.use(secrets)
}

func (k *Keeper) readVariable(ctx context.Context) error {
	text, err := k.options.Variable.Read(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		text, err = k.options.Variable.Create(ctx, k.proposal())
	}
	if err != nil {
		return fmt.Errorf("key_variable: %w", err)
	}
	secrets, err := Parse(text)
	if err != nil {
		return fmt.Errorf("key_variable: %w", err)
	}
	return k.use(secrets)
}

// proposal is what to create the variable with. Secrets in use go back in, so that a
// variable which is deleted by mistake does not split the peers.
func (k *Keeper) proposal() string {
	if len(k.secrets) > 0 {
		return strings.Join(k.secrets, "\n")
	}
	return rand.Text() + rand.Text()
}

func (k *Keeper) keepCopyUntilReread(ctx context.Context) {
	for {
		k.renewCopy()
		select {
		case <-k.reread:
			return
		case <-ctx.Done():
			return
		case <-time.After(copyPeriod):
		}
	}
}

func (k *Keeper) renewCopy() {
	if k.options.File == "" {
		return
	}
	held, err := ReadFile(k.options.File)
	if !slices.Equal(held, k.secrets) {
		err = writeFile(k.options.File, k.secrets)
	}
	if err != nil && !k.copyFailing {
		k.options.Log.Warningf("Cannot copy key_variable to key_file: %v. A start while Nomad's servers are down "+
			"will find no peer. To fix: check the folder's permissions and free space", err)
	}
	k.copyFailing = err != nil
}

func (k *Keeper) use(secrets []string) error {
	if slices.Equal(secrets, k.secrets) {
		return nil
	}
	err := k.Set(secrets)
	if err != nil {
		return err
	}
	if k.secrets == nil {
		close(k.loaded)
	} else {
		k.options.Log.Infof("The peers' secrets have changed: there are now %d", len(secrets))
	}
	k.secrets = secrets
	return nil
}

// note logs the first of a run of failures.
func (k *Keeper) note(err error, fix string) {
	isFirst := err != nil && !k.failing
	k.failing = err != nil
	switch {
	case !isFirst:
	case k.secrets == nil:
		k.options.Log.Errorf("There is no secret to share with the peers: %v. This server watches Nomad itself, "+
			"and polls only its own node. To fix: %s", err, fix)
	default:
		k.options.Log.Warningf("Cannot read the peers' secrets again: %v. The last ones stay in use", err)
	}
}
