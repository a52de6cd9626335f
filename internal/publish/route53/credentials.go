package route53

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/textfile"
)

const maxKeyFile = 64 << 10

// credentials come from the key file if that has any, and else from AWS's usual chain.
// The job names a file for every zone, which may be missing or be another provider's.
func (c *Client) credentials(ctx context.Context) (aws.Credentials, error) {
	key, err := readKey(c.keyFile)
	if err != nil {
		return key, fmt.Errorf("%w: %s: %w", publish.ErrKey, c.keyFile, err)
	}
	if key.HasKeys() {
		return key, nil
	}
	key, err = c.chain.Retrieve(ctx)
	if refusal, is := errors.AsType[smithy.APIError](err); is {
		return key, fmt.Errorf("%w: AWS gives no credentials (%+.60q): check the role and its trust policy", publish.ErrKey, refusal.ErrorCode())
	}
	if err != nil {
		return key, fmt.Errorf("%w: found no AWS credentials: give a role, or a key file with aws_access_key_id: %w", publish.ErrKey, err)
	}
	return key, nil
}

// keyLine matches in a credentials file, and in a file of environment variables.
var keyLine = regexp.MustCompile(`(?im)^[ \t]*(?:export )?aws_(access_key_id|secret_access_key|session_token)[ \t]*=[ \t"']*([^\s"']*)`)

// otherForm matches the CSV and JSON in which AWS hands out a key, which must not lead to the node's own role.
var otherForm = regexp.MustCompile(`(?i:access ?key ?id)|\bA[KS]IA[A-Z0-9]{16}\b`)

// readKey is called for every request, so a key may arrive late or be rotated. Its errors quote nothing.
func readKey(path string) (aws.Credentials, error) {
	text, err := textfile.Read(path, maxKeyFile)
	if path == "" || errors.Is(err, fs.ErrNotExist) {
		return aws.Credentials{}, nil
	}
	fields := map[string]string{}
	for _, match := range keyLine.FindAllStringSubmatch(string(text), -1) {
		name := strings.ToLower(match[1])
		if _, repeated := fields[name]; repeated {
			return aws.Credentials{}, errors.New("expected the credentials of one profile")
		}
		fields[name] = match[2]
	}
	key := aws.Credentials{AccessKeyID: fields["access_key_id"], SecretAccessKey: fields["secret_access_key"], SessionToken: fields["session_token"]}
	if (len(fields) > 0 || otherForm.Match(text)) && !key.HasKeys() {
		return key, errors.New("expected both aws_access_key_id and aws_secret_access_key, as in ~/.aws/credentials")
	}
	return key, err
}
