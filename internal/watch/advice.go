package watch

import (
	"fmt"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
)

const policyAdvice = `give the token or the job the policy: namespace "*" { capabilities = ["read-job"] }`

// FilterRejected is the one problem that only another Corefile can end.
const FilterRejected = "Nomad rejects the filter"

// explanation is a fault in words: a few for DNS clients, and the fix for the log.
type explanation struct {
	problem, advice string
}

var explanations = map[nomadapi.Fault]explanation{
	nomadapi.Unreachable: {"Nomad is unreachable", "check that the agent runs and that the address is right"},
	nomadapi.Timeout:     {"Nomad does not reply", "check the agent, its servers and the network between"},
	nomadapi.BadTLS:      {"TLS to Nomad fails", "check the address's scheme, tls and tls_servername, and that the certificates are valid"},
	nomadapi.Denied:      {"Nomad denies permission", `set a valid token or token_file, repeat read-job in any rule that replaces the one for "*", and ` + policyAdvice},
	nomadapi.Unverified:  {"Nomad's agent cannot verify the token", "check that the agent reaches the servers, and that the token has not expired"},
	nomadapi.Throttled:   {"Nomad limits connections", "raise limits.http_max_conns_per_client on the agent, or use the Task API socket"},
	nomadapi.NoLeader:    {"Nomad has no leader", "restore the quorum of the servers"},
	nomadapi.NoIndex:     {"Nomad's agent is stopping", "start the agent, or list more addresses"},
	nomadapi.BadFilter:   {FilterRejected, "correct the filter"},
	nomadapi.TooLarge:    {"Nomad's reply is too large", "raise the job's variable memory, select less with namespaces or filter, split the service, or give it fewer tags"},
	nomadapi.Malformed:   {"Nomad's reply is malformed", "check that the address is a Nomad agent's, and any proxy between"},
	nomadapi.NotFound:    {"Nomad has no services API", "check that the address is that of a Nomad agent, version 1.3 or later"},
}

func explain(err error) explanation {
	if nomadapi.IsForeignIdentity(err) {
		return explanation{"Nomad does not accept the task's identity for another region",
			"give the cluster a token or token_file with an ACL token that is valid in its region, and check that the region is reachable"}
	}
	if known, ok := explanations[nomadapi.FaultOf(err)]; ok {
		return known
	}
	return explanation{"Nomad reports an error", "check the region, and the logs of the agent and its servers"}
}

// logOutage writes one line for each kind of fault in an outage.
func (w *Watcher) logOutage(err error) {
	p, fault := &w.progress, nomadapi.FaultOf(err)
	if p.logged[fault] {
		return
	}
	p.logged[fault] = true
	known := explain(err)
	if p.status.Loaded {
		w.Log.Warningf("%s (%v), so answers come from the last known data. To fix: %s", known.problem, err, known.advice)
	} else {
		w.Log.Errorf("%s (%v), so answers are SERVFAIL. To fix: %s", known.problem, err, known.advice)
	}
}

// logAccess reports what a listing found that the one before had not.
func (w *Watcher) logAccess(before, after access) {
	was, is := before.scope(w.Selection), after.scope(w.Selection)
	for _, rule := range after.exceptions {
		if !slices.Contains(before.exceptions, rule) {
			w.Log.Warningf(`The rule namespace %q in the policy %q replaces the rule for "*" and does not give read-job. `+
				`To fix: add "read-job" to that rule's capabilities, or list the namespaces to serve in the namespaces option`, rule.Namespace, rule.Policy)
		}
	}
	switch {
	case after.wildcardDenied && !before.wildcardDenied:
		w.Log.Warningf("The token may not list namespace=*, so only the namespaces %q are watched, by name. "+
			"To watch all, and faster: %s", after.named, policyAdvice)
	case is.Partial && !was.Partial:
		w.Log.Warningf("The token reads only the namespaces %q, so names in any other answer SERVFAIL. "+
			"To fix: list them in the namespaces option, or %s", is.Readable, policyAdvice)
	case before.partialACL && !after.partialACL:
		w.Log.Infof("The token now reads all namespaces")
	}
	for _, namespace := range after.denied {
		if before.refuses(namespace) {
			continue
		}
		advice := policyAdvice
		if !after.partialACL || slices.Contains(after.exceptedNamespaces(), namespace) {
			advice = fmt.Sprintf(`add "read-job" to the rule that matches it, such as namespace %q, which replaces the rule for "*"`, namespace)
		}
		w.Log.Warningf("Nomad denies the namespace %q: it keeps its last known records, and other names in it "+
			"answer SERVFAIL. To fix: %s", namespace, advice)
	}
	for _, namespace := range after.owners.among {
		logged := slices.Contains(before.owners.among, namespace) && !before.owners.admits(namespace)
		if !after.owners.admits(namespace) && !logged {
			w.Log.Warningf("Not serving the namespace %q, which differs only in case from %q. To fix: rename one of them",
				namespace, after.owners.byFolded[strings.ToLower(namespace)])
		}
	}
}
