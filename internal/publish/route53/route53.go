// Package route53 is the provider for a hosted zone of Amazon Route 53.
package route53

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	sdk "github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/route53/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
)

// Limits leave room for the heartbeat in a batch of 1,000 values and 32,000 characters.
var Limits = publish.Limits{RequestsPerSecond: 10, MaxValues: 200, MaxClaimBytes: 4000, BatchValues: 990, BatchBytes: 31_000}

var zoneID = regexp.MustCompile(`^Z[A-Z0-9]{1,31}$`)

// ParseZoneID also takes the form that AWS's command line prints.
func ParseZoneID(text string) (string, error) {
	id := strings.TrimPrefix(strings.ToUpper(text), "/HOSTEDZONE/")
	if !zoneID.MatchString(id) {
		return "", errors.New("expected the ID of a hosted zone, such as Z0123456789ABCDEFGHIJ")
	}
	return id, nil
}

// Client implements publish.Provider.
type Client struct {
	// Transport may be set before the first request.
	Transport http.RoundTripper

	zone, id, keyFile string
	pacer             publish.Pacer
	// api and chain are nil until the first request, and after the credentials have failed.
	api   *sdk.Client
	chain aws.CredentialsProvider
	// zoneChecked is set once the ID is known to be that of the zone.
	zoneChecked bool
	// spelling holds the listed values that are not in canonical form, since a deletion must repeat them.
	spelling map[nameValue]string
}

type nameValue struct {
	name  string
	value publish.Value
}

// New returns a client for a zone in canonical form. The key file may be "".
func New(zone, id, keyFile string) *Client {
	return &Client{zone: zone, id: id, keyFile: keyFile, pacer: publish.NewPacer(Limits), spelling: map[nameValue]string{}}
}

// Limits implements publish.Provider.
func (*Client) Limits() publish.Limits { return Limits }

func (c *Client) connect(ctx context.Context) error {
	// The SDK renews credentials under no deadline of ours.
	var client aws.HTTPClient = awshttp.NewBuildableClient().WithTimeout(30 * time.Second)
	if c.Transport != nil {
		client = &http.Client{Transport: c.Transport}
	}
	// A retry of the SDK's would send a write again whose reply was lost, and would not be paced.
	settings, err := config.LoadDefaultConfig(ctx, config.WithDefaultRegion("us-east-1"), config.WithHTTPClient(client),
		config.WithRetryer(func() aws.Retryer { return aws.NopRetryer{} }), config.WithLogger(logging.Nop{}))
	if err != nil {
		return fmt.Errorf("%w: cannot read AWS's settings: %w", publish.ErrKey, err)
	}
	c.api, c.chain = sdk.NewFromConfig(settings), settings.Credentials
	return nil
}

// call makes one request. The action is its name in an IAM policy.
func (c *Client) call(ctx context.Context, action string, request func(context.Context, func(*sdk.Options)) error) error {
	err := c.pacer.Do(ctx, func(ctx context.Context) error {
		if c.api == nil {
			if err := c.connect(ctx); err != nil {
				return err
			}
		}
		key, err := c.credentials(ctx)
		if err != nil {
			return err
		}
		return c.explain(action, request(ctx, func(o *sdk.Options) { o.Credentials = credentials.StaticCredentialsProvider{Value: key} }))
	})
	if errors.Is(err, publish.ErrKey) {
		c.api, c.chain = nil, nil
	}
	return err
}

// conflict matches the messages of a batch that was made for another state of the zone.
var conflict = regexp.MustCompile(`already exists|was not found|do not match|conflict`)

// explain leaves out the request's ID, so that a lasting fault has one text.
func (c *Client) explain(action string, err error) error {
	refusal, isRefusal := errors.AsType[smithy.APIError](err)
	if !isRefusal {
		return err
	}
	code, message := refusal.ErrorCode(), refusal.ErrorMessage()
	if batch, is := errors.AsType[*types.InvalidChangeBatch](err); is && len(batch.Messages) > 0 {
		message = strings.Join(batch.Messages, "; ")
	}
	switch code {
	case "Throttling", "ThrottlingException", "PriorRequestNotComplete":
		return &publish.ThrottledError{}
	case "InvalidChangeBatch", "InvalidInput":
		if conflict.MatchString(message) {
			return publish.ErrConflict
		}
		return fmt.Errorf("%w the request: %+.300q", publish.ErrRefused, message)
	case "NoSuchHostedZone":
		return fmt.Errorf("%w: the AWS account has no hosted zone %s", publish.ErrRefused, c.id)
	case "AccessDenied", "AccessDeniedException":
		kind := map[string]error{listAction: publish.ErrKey, changeAction: publish.ErrRefused}[action]
		return fmt.Errorf("%w: check that the IAM policy allows route53:%s on the hosted zone %s, for these names", kind, action, c.id)
	case "InvalidClientTokenId", "SignatureDoesNotMatch", "ExpiredToken", "RequestExpired":
		return fmt.Errorf("%w: AWS answered %s: check the credentials, and our clock", publish.ErrKey, code)
	}
	return fmt.Errorf("AWS answered %+.60q: %+.300q", code, message)
}
