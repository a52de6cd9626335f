package rig

import "os"

// releasedCommit is the release from which an upgrade must work.
const releasedCommit = "1d4d56c"

// Released returns a folder with that release's program, as coredns, and its folder deploy.
// It is built from the repository's history once, and kept in bin.
func Released(t T) string {
	t.Helper()
	dir := RepoPath(t, "bin/released-"+releasedCommit)
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	// Of several tests that build it at once, the first to finish gives it its name.
	Compile(t, "sh", "-ec", `
		mkdir -p bin
		work=$(mktemp -d "$PWD/bin/.released.XXXXXX")
		trap 'rm -rf "$work"' EXIT
		git archive -o "$work/source.tar" "$1"
		cd "$work"
		tar -xf source.tar
		mkdir -m 755 release
		go build -buildvcs=false -ldflags "-s -w -X main.version=$1" -o release/coredns ./cmd/coredns
		mv deploy release
		mv -T release "$2" || test -d "$2"`, "sh", releasedCommit, dir)
	return dir
}
