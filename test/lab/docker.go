package lab

import (
	"fmt"
	"strings"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// The nodes have these images, since there is no registry to pull from.
const (
	ToolsImage = "lab/tools:1"   // BusyBox, redis-server, redis-cli and glibc's getent
	DNSImage   = "lab/coredns:1" // after BuildDNSImage
)

// Left to itself the image only waits, so it also holds the network of a bridge task.
const buildToolsImage = `
mkdir -p /var/lib/nomad/image/bin /var/lib/nomad/image/tmp
cd /var/lib/nomad/image
for program in redis-server redis-cli getent; do
	cp /usr/bin/$program bin/
	cp --parents $(ldd /usr/bin/$program | grep -o '/[^ ]*') .
done
cp /usr/bin/busybox bin/
for applet in $(busybox --list); do [ -e bin/$applet ] || ln -s busybox bin/$applet; done
tar -c . | docker import --change 'CMD ["sh", "-c", "` + Idle + `"]' - ` + ToolsImage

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

func (l *Lab) startDocker(t rig.T) {
	t.Helper()
	for i, node := range l.Nodes {
		// With no servers named, Docker may give a container public ones.
		node.WriteFile(t, "/etc/docker/daemon.json", fmt.Sprintf(`{"dns": [%q, %q]}`, node.IP, l.Nodes[1-i].IP))
		node.Docker = node.Start(t, "dockerd", "--log-level", "error", "--exec-opt", "native.cgroupdriver=cgroupfs")
	}
	for _, node := range l.Nodes {
		node.WaitForDocker(t)
		node.Run(t, buildToolsImage)
	}
}

// WaitForDocker waits until the node's dockerd answers.
func (m *Machine) WaitForDocker(t rig.T) {
	t.Helper()
	m.Docker.WaitUntil(t, func() error {
		_, err := m.Try("test -S /run/docker.sock; docker version")
		return err
	})
}

// BuildDNSImage makes DNSImage on the nodes, from the last stage of the Dockerfile.
func (l *Lab) BuildDNSImage(t rig.T) {
	t.Helper()
	l.dnsImage.Do(func() {
		_, lastStage, found := strings.Cut(rig.ReadFile(t, "Dockerfile"), "\nFROM scratch")
		if !found {
			t.Fatalf("the Dockerfile's last stage is no longer from scratch")
		}
		for _, node := range l.Nodes {
			node.Run(t, buildDNSImage, lastStage)
		}
	})
}

// BuildPostgresImage makes postgres:15 on the nodes.
func (l *Lab) BuildPostgresImage(t rig.T) {
	t.Helper()
	for _, node := range l.Nodes {
		node.Run(t, buildPostgresImage, toolDirectory(t, "lab-postgres"))
	}
}
