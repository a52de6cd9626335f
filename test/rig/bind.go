package rig

// namedConfig keeps BIND on loopback: without trust anchors it asks only the servers
// that a test names, and it opens no control channel.
const namedConfig = `options {
	directory "{{.Dir}}";
	pid-file none;
	session-keyfile none;
	listen-on port {{.Port}} { 127.0.0.1; };
	listen-on-v6 { none; };
	automatic-interface-scan no;
	query-source address 127.0.0.1;
	transfer-source 127.0.0.1;
	dnssec-validation no;
	notify no;
	{{if .Forwarder}}forward only; forwarders { 127.0.0.1 port {{.Forwarder}}; };{{else}}recursion no;{{end}}
};
controls { };
{{.Zones}}`

const secondaryZones = `{{range .Zones}}
zone "{{.}}" {
	type secondary;
	primaries { 127.0.0.1 port {{$.Primary}}; };
	{{$.ZoneOptions}}
};
{{end}}`

const forwardedZone = `zone "{{.Zone}}" { type forward; forward only; forwarders { 127.0.0.1 port {{.Server}}; }; };`

// namedSettings fill namedConfig.
type namedSettings struct {
	Dir, Zones string
	Port       int
	// Forwarder is the port that gets all that it does not know. With 0, it does not recurse.
	Forwarder int
}

// BIND is a secondary name server or a resolver, and a client of it.
type BIND struct {
	*Process
	DNS
}

// StartSecondary starts BIND on a port from Port, as a secondary for the zones, each
// with the given options. It does not wait for a transfer.
func StartSecondary(t T, port int, primary *CoreDNS, zoneOptions string, zones ...string) *BIND {
	t.Helper()
	return startBIND(t, namedSettings{Port: port, Zones: Render(t, secondaryZones, struct {
		ZoneOptions string
		Primary     int
		Zones       []string
	}{zoneOptions, primary.Port, zones})})
}

// StartForwarder starts a BIND that sends everything to one server, yet believes it only about the zone's own names.
func StartForwarder(t T, server *CoreDNS, zone string) *BIND {
	t.Helper()
	return startBIND(t, namedSettings{Port: Port(t), Forwarder: server.Port, Zones: Render(t, forwardedZone, struct {
		Zone   string
		Server int
	}{zone, server.Port})})
}

func startBIND(t T, settings namedSettings) *BIND {
	t.Helper()
	b := &BIND{Process: NewProcess(t, namedCommand(t)...), DNS: DNSAt(Loopback(settings.Port))}
	settings.write(t, b.Dir)
	b.Start(t)
	b.WaitForPort(t, settings.Port)
	return b
}

func namedCommand(t T) []string {
	t.Helper()
	return []string{Tool(t, "named"), "-g", "-4", "-n", "1", "-c", "named.conf"}
}

func (s namedSettings) write(t T, dir string) {
	t.Helper()
	s.Dir = dir
	WriteFile(t, dir, "named.conf", Render(t, namedConfig, s))
}
