package nomadapi

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
)

// Rule is a namespace block in one of the token's ACL policies.
type Rule struct {
	Policy string
	// Namespace is a name, or a pattern with *.
	Namespace string
	// ReadJob is set if this block alone would give read-job.
	ReadJob bool
}

// ErrRulesHidden says that Nomad does not show the token its own policies. Before
// 1.11, it shows them to no workload identity.
var ErrRulesHidden = errors.New("the token cannot read its own policies")

// ErrNoACLs says that the cluster has ACLs turned off.
var ErrNoACLs = errors.New("ACLs are off")

// Rules returns the token's rules for namespaces. A management token has one that allows all.
func (c *Client) Rules(ctx context.Context, read Read) ([]Rule, error) {
	// A management token would be given every policy there is.
	if token, _ := c.token.get(); !isIdentity(token) {
		self, err := getACL[struct{ Type, AccessorID string }](ctx, c, "token/self", read)
		switch {
		case self.AccessorID == "acls-disabled", aclsDisabled(err):
			return nil, ErrNoACLs
		case self.Type == "management":
			return []Rule{{Namespace: AllNamespaces, ReadJob: true}}, nil
		case err != nil && !refused(err):
			return nil, err
		}
	}
	policies, err := getACL[[]struct{ Name string }](ctx, c, "policies", read)
	if aclsDisabled(err) {
		return nil, ErrNoACLs
	}
	var rules []Rule
	for i := 0; err == nil && i < len(policies); i++ {
		var more []Rule
		more, err = c.policyRules(ctx, policies[i].Name, read)
		rules = append(rules, more...)
	}
	if refused(err) || err == nil && len(rules) == 0 {
		return nil, ErrRulesHidden
	}
	return rules, err
}

func (c *Client) policyRules(ctx context.Context, name string, read Read) ([]Rule, error) {
	if !plainName.MatchString(name) {
		return nil, malformed("a policy's name is not one that Nomad allows")
	}
	policy, err := getACL[struct {
		RulesJSON struct {
			Namespaces []struct {
				Name         string
				Capabilities []string
			}
		}
	}](ctx, c, "policy/"+name, read)
	var rules []Rule
	for _, block := range policy.RulesJSON.Namespaces {
		readJob := slices.Contains(block.Capabilities, "read-job") && !slices.Contains(block.Capabilities, "deny")
		rules = append(rules, Rule{Policy: name, Namespace: block.Name, ReadJob: readJob})
	}
	return rules, err
}

func getACL[T any](ctx context.Context, c *Client, path string, read Read) (value T, err error) {
	ctx, cancel, query := read.prepare(ctx, "")
	defer cancel()
	query.Del("namespace")
	err = c.do(ctx, call{endpoint: "acl", path: "/v1/acl/" + path, query: query, read: func(reply *http.Response, _ *agent) (err error) {
		value, err = decode[T](reply)
		return err
	}})
	return value, err
}

func aclsDisabled(err error) bool {
	return err != nil && strings.Contains(err.Error(), "ACL support disabled")
}

// refused reports whether Nomad, or a proxy before it, answered and may well answer the
// same again. Older versions fail with a 500 when they take an identity for a token.
func refused(err error) bool {
	return slices.Contains([]Fault{Denied, NotFound, Malformed, TooLarge, ServerError}, FaultOf(err))
}
