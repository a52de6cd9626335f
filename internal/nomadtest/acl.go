package nomadtest

import (
	"net/http"
	"path"
	"slices"
	"strings"
)

// Token is what the holder of a secret may do.
type Token struct {
	// ReadJob lists the namespaces in which its policies give read-job, or "*".
	ReadJob []string
	// Denied lists the namespaces, or patterns with *, for which a rule says "deny".
	Denied    []string
	ReadNodes bool
	// RulesHidden keeps the token from reading its policies, as an identity was before Nomad 1.11.
	RulesHidden bool
	// Identity marks a workload identity, which may list and get services in any
	// namespace that it names, whatever its policies.
	Identity bool

	aclsOff bool
}

// readsJobs follows the rule that matches most closely.
func (t Token) readsJobs(namespace string) bool {
	return closestMatch(t.ReadJob, namespace) > closestMatch(t.Denied, namespace)
}

// closestMatch is higher for a longer pattern, highest for the name itself, and 0 for none.
func closestMatch(rules []string, namespace string) int {
	best := 0
	for _, rule := range rules {
		if rule == namespace && rule != "*" {
			return len(namespace) + 2
		}
		if matches, _ := path.Match(rule, namespace); matches {
			best = max(best, 1+len(strings.ReplaceAll(rule, "*", "")))
		}
	}
	return best
}

// PolicyName is the name of every token's one policy.
const PolicyName = "dns"

type namespaceRule struct {
	Name         string
	Capabilities []string
}

// aclQuery answers the requests with which a token reads its own rules.
func aclQuery(resource string) query {
	return query{run: func(_ *Snapshot, token Token) reply {
		var policy struct {
			Name      string
			RulesJSON struct{ Namespaces []namespaceRule }
		}
		policy.Name = PolicyName
		for _, name := range token.ReadJob {
			policy.RulesJSON.Namespaces = append(policy.RulesJSON.Namespaces, namespaceRule{name, []string{"read-job"}})
		}
		for _, name := range token.Denied {
			policy.RulesJSON.Namespaces = append(policy.RulesJSON.Namespaces, namespaceRule{name, []string{"deny"}})
		}
		found := reply{status: http.StatusOK, index: 1}
		switch {
		case token.aclsOff:
			return reply{status: http.StatusBadRequest, body: "ACL support disabled"}
		case token.RulesHidden:
			return denied
		case resource == "token/self":
			found.body = struct{ Type string }{"client"}
		case resource == "policies":
			found.body = []struct{ Name string }{{PolicyName}}
		case resource == "policy/"+PolicyName:
			found.body = policy
		default:
			return denied
		}
		return found
	}}
}

func (t Token) readsServices(namespace string) bool { return t.Identity || t.readsJobs(namespace) }

// SetToken makes or changes a token, and turns ACLs on. Like Nomad, it wakes no
// blocking query, and those under way keep the permissions they began with.
func (c *Cluster) SetToken(secret string, token Token) {
	c.update(func() {
		if c.tokens == nil {
			c.tokens = map[string]Token{"": {}}
		}
		c.tokens[secret] = token
	})
}

// RevokeToken deletes a token.
func (c *Cluster) RevokeToken(secret string) {
	c.update(func() { delete(c.tokens, secret) })
}

// resolve needs the lock.
func (c *Cluster) resolve(secret string) (token Token, valid bool) {
	if c.tokens == nil {
		return Token{ReadJob: []string{"*"}, ReadNodes: true, aclsOff: true}, true
	}
	token, valid = c.tokens[secret]
	return token, valid
}

func (t Token) readsAll(namespaces []string) bool {
	return !slices.ContainsFunc(namespaces, func(namespace string) bool { return !t.readsJobs(namespace) })
}
