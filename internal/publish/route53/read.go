package route53

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/route53/types"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
)

const listAction = "ListResourceRecordSets"

// Read pages through the zone, and skips from the end of each page to the next name that is asked for.
// So it takes no more requests than there are names, nor than the zone has pages.
func (c *Client) Read(ctx context.Context, query publish.Query, to publish.Receiver) error {
	if err := c.checkZone(ctx); err != nil {
		return err
	}
	if query.Scope == publish.Whole {
		clear(c.spelling)
	}
	below := position(query.Below)
	byPosition, ahead := map[string]string{below: query.Below}, []string{below}
	for name := range query.Names {
		at := position(name)
		byPosition[at], ahead = name, append(ahead, at)
	}
	slices.Sort(ahead)

	var input sdk.ListResourceRecordSetsInput
	for reached := ""; len(ahead) > 0; {
		if reached < ahead[0] {
			input = sdk.ListResourceRecordSetsInput{StartRecordName: aws.String(byPosition[ahead[0]])}
		}
		page, err := c.list(ctx, input)
		if err != nil {
			return err
		}
		for i := range page.ResourceRecordSets {
			if set := &page.ResourceRecordSets[i]; query.Selects(unescape(set.Name)) {
				c.receive(set, to)
			}
		}
		if !page.IsTruncated {
			break
		}
		input = sdk.ListResourceRecordSetsInput{StartRecordName: page.NextRecordName, StartRecordType: page.NextRecordType, StartRecordIdentifier: page.NextRecordIdentifier}
		reached = position(unescape(page.NextRecordName))
		ahead = slices.DeleteFunc(ahead, func(at string) bool { return at < reached && (at != below || !strings.HasPrefix(reached, below)) })
	}
	return nil
}

func (c *Client) list(ctx context.Context, input sdk.ListResourceRecordSetsInput) (page *sdk.ListResourceRecordSetsOutput, err error) {
	input.HostedZoneId = &c.id
	err = c.call(ctx, listAction, func(ctx context.Context, signed func(*sdk.Options)) error {
		page, err = c.api.ListResourceRecordSets(ctx, &input, signed)
		return err
	})
	return page, err
}

// checkZone needs no further permission, since a listing starts with the apex.
func (c *Client) checkZone(ctx context.Context) error {
	if c.zoneChecked {
		return nil
	}
	page, err := c.list(ctx, sdk.ListResourceRecordSetsInput{MaxItems: aws.Int32(1)})
	if err != nil {
		return err
	}
	apex := ""
	if len(page.ResourceRecordSets) > 0 {
		apex = unescape(page.ResourceRecordSets[0].Name)
	}
	if c.zoneChecked = apex == c.zone; !c.zoneChecked {
		return fmt.Errorf("%w: the hosted zone %s is %+.260q: expected the ID of %s", publish.ErrRefused, c.id, apex, c.zone)
	}
	return nil
}

func (c *Client) receive(set *types.ResourceRecordSet, to publish.Receiver) {
	record := publish.Record{Name: unescape(set.Name), TTL: uint32(aws.ToInt64(set.TTL)), Value: publish.Value{Type: publish.Type(set.Type)}}
	switch {
	case set.AliasTarget != nil:
		record.Opaque = "an alias"
	case set.SetIdentifier != nil || set.HealthCheckId != nil || set.TrafficPolicyInstanceId != nil:
		record.Opaque = "a record with a routing policy"
	}
	if record.Opaque != "" {
		to.Receive(record)
		return
	}
	for _, listed := range set.ResourceRecords {
		spelled := aws.ToString(listed.Value)
		record.Value = publish.NewValue(record.Type, spelled)
		delete(c.spelling, nameValue{record.Name, record.Value})
		if record.Data != spelled {
			c.spelling[nameValue{record.Name, record.Value}] = spelled
		}
		to.Receive(record)
	}
}

// position sorts as Route 53 lists: by the labels in reverse, each with its dot.
func position(name string) string {
	labels := strings.Split(strings.TrimSuffix(name, "."), ".")
	slices.Reverse(labels)
	return strings.Join(labels, ".") + "."
}

var octal = regexp.MustCompile(`\\[0-3][0-7][0-7]`)

// unescape undoes Route 53's escapes, such as \052 for "*", but for that of a dot within a label.
func unescape(name *string) string {
	return octal.ReplaceAllStringFunc(aws.ToString(name), func(escape string) string {
		code, _ := strconv.ParseUint(escape[1:], 8, 8) // The pattern has checked it.
		if code == '.' {
			return escape
		}
		return string([]byte{byte(code)})
	})
}
