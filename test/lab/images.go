package lab

import (
	"path/filepath"
	"strings"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// The nodes have these images, since there is no registry to pull from.
const (
	ToolsImage = "lab/tools:1"   // BusyBox, redis-server, redis-cli and glibc's getent
	DNSImage   = "lab/coredns:1" // after BuildDNSImage
)

// LookupClients are test/programs/lookup on each resolver library, which a lab has if
// its Options say so. "lookup-musl A db" prints the addresses, or NXDOMAIN.
var LookupClients = []string{"lookup-glibc", "lookup-musl", "lookup-go"}

// The arguments are more programs for the node and the image.
const gatherTools = `
mkdir -p /var/lib/nomad/image/bin /var/lib/nomad/image/tmp
cd /var/lib/nomad/image
[ $# = 0 ] || cp "$@" /usr/local/bin/
for program in /usr/bin/busybox /usr/bin/redis-server /usr/bin/redis-cli /usr/bin/getent "$@"; do
	cp $program bin/
	ldd $program 2>/dev/null | grep -o '/[^ ]*' | xargs -r cp --parents -t .
done
chroot . /bin/busybox --install -s /bin`

// Left to itself the image only waits, so it also holds the network of a bridge task.
const importToolsImage = `
for engine; do
	tar -c -C /var/lib/nomad/image . | $engine import --change 'CMD ["sh", "-c", "` + Idle + `"]' - ` + ToolsImage + `
done`

// The files that the Dockerfile's first stage would make stand in for that stage.
const buildDNSImage = `
context=/var/lib/context
mkdir -p $context/src/bin
cp LICENSE $context/src/
cp bin/coredns $context/src/bin/
cp --parents /etc/ssl/certs/ca-certificates.crt $context
printf 'FROM scratch AS build\nCOPY . /\nFROM scratch%s' "$1" >$context/Dockerfile
docker build --quiet --tag ` + DNSImage + ` $context`

// This stands in for the public image of that name: Debian's server, with a new database at each start.
const buildPostgresImage = `
mkdir -p /var/lib/postgres-image/usr/lib /var/lib/postgres-image/usr/share /var/lib/postgres-image/etc
cd /var/lib/postgres-image
cp -a /var/lib/nomad/image/. .
cp -a "$1/lib/postgresql" usr/lib/
cp -a "$1/share/postgresql" usr/share/
export LD_LIBRARY_PATH="$1/lib/$(uname -m)-linux-gnu"
cp $(ldd usr/lib/postgresql/15/bin/initdb usr/lib/postgresql/15/bin/postgres | awk '/=>/ { print $3 }' | sort -u) lib/*-linux-gnu/
echo postgres:x:999:999::/tmp:/bin/sh >etc/passwd
chmod 1777 tmp
tar -c . | docker import --change 'USER postgres' --change 'ENV PATH=/usr/lib/postgresql/15/bin:/bin PGDATA=/tmp/data' \
	--change 'CMD initdb --no-sync && exec postgres -h 0.0.0.0 -k /tmp' - postgres:15`

func (l *Lab) buildToolsImage(t rig.T, withLookupClients bool) {
	t.Helper()
	var programs []string
	if withLookupClients {
		programs = buildLookupClients(t)
	}
	l.runOnNodes(t, gatherTools, programs...)
	for _, node := range l.Nodes {
		node.WaitForDocker(t)
	}
	l.runOnNodes(t, importToolsImage, "docker")
	for _, node := range l.Nodes {
		if node.options.Podman {
			node.Run(t, importToolsImage, "podman")
		}
	}
}

func buildLookupClients(t rig.T) []string {
	t.Helper()
	dir := rig.Dir(t)
	glibc, musl, pureGo := filepath.Join(dir, "lookup-glibc"), filepath.Join(dir, "lookup-musl"), filepath.Join(dir, "lookup-go")
	rig.Compile(t, "gcc", "-o", glibc, "test/programs/lookup.c", "-lresolv")
	rig.Compile(t, rig.Tool(t, "musl-gcc"), "-o", musl, "test/programs/lookup.c", "-static")
	rig.Compile(t, "go", "build", "-buildvcs=false", "-o", pureGo, "./test/programs/lookup")
	return []string{glibc, musl, pureGo}
}

// BuildDNSImage makes DNSImage on the nodes, from the last stage of the Dockerfile.
func (l *Lab) BuildDNSImage(t rig.T) {
	t.Helper()
	l.dnsImage.Do(func() {
		_, lastStage, found := strings.Cut(rig.ReadFile(t, "Dockerfile"), "\nFROM scratch")
		if !found {
			t.Fatalf("the Dockerfile's last stage is no longer from scratch")
		}
		l.runOnNodes(t, buildDNSImage, lastStage)
	})
}

// BuildPostgresImage makes postgres:15 on the nodes.
func (l *Lab) BuildPostgresImage(t rig.T) {
	t.Helper()
	l.runOnNodes(t, buildPostgresImage, toolDirectory(t, "lab-postgres"))
}
