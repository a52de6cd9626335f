package secret

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// fixedVariable counts its reads, and is also a log that counts warnings.
type fixedVariable struct{ reads, warnings atomic.Int32 }

func (v *fixedVariable) Read(context.Context) (string, error) {
	v.reads.Add(1)
	return one, nil
}

func (*fixedVariable) Create(context.Context, string) (string, error) {
	return "", errors.ErrUnsupported
}
func (*fixedVariable) Infof(string, ...any)      {}
func (*fixedVariable) Errorf(string, ...any)     {}
func (v *fixedVariable) Warningf(string, ...any) { v.warnings.Add(1) }

func TestTheCopyOfTheVariableIsWrittenOnceThatIsPossible(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		variable, path := &fixedVariable{}, filepath.Join(t.TempDir(), "later", "keys")
		go NewKeeper(Options{File: path, Variable: variable, Log: variable}).Run(t.Context())
		time.Sleep(10*time.Minute + time.Second)
		// A file that somebody left there must not lend its mode.
		err := errors.Join(os.Mkdir(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o644))
		if err != nil {
			t.Fatal(err)
		}
		time.Sleep(2 * time.Minute)
		secrets, err := ReadFile(path)
		if !slices.Equal(secrets, []string{one}) {
			t.Fatalf("got %q and %v", secrets, err)
		}
		if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
			t.Errorf("got %v and %v, want the mode 0600", info, err)
		}
		if reads, warnings := variable.reads.Load(), variable.warnings.Load(); reads != 1 || warnings != 1 {
			t.Errorf("got %d reads and %d warnings, want one of each", reads, warnings)
		}
	})
}
