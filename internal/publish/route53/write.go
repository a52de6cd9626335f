package route53

import (
	"cmp"
	"context"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/route53/types"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
)

const changeAction = "ChangeResourceRecordSets"

// Write sends one batch. A deletion must match the whole set, and a creation fails if the set exists,
// so together they compare and swap. An unchanged TXT set is compared by changing its TTL by a second.
func (c *Client) Write(ctx context.Context, update publish.Update) error {
	changes := slices.Clone(update.Changes)
	for _, set := range update.Conditions {
		isChanged := slices.ContainsFunc(update.Changes, func(change publish.Change) bool { return change.New.IsSameSet(set) })
		if !isChanged && set.Type == publish.TXT {
			touched := set
			touched.TTL ^= 1
			changes = append(changes, publish.Change{Old: set, New: touched})
		}
	}
	var deletions, creations []types.Change
	for _, change := range changes {
		deletions = c.appendChange(deletions, types.ChangeActionDelete, change.Old)
		creations = c.appendChange(creations, types.ChangeActionCreate, change.New)
	}
	input := sdk.ChangeResourceRecordSetsInput{HostedZoneId: &c.id, ChangeBatch: &types.ChangeBatch{Changes: append(deletions, creations...)}}
	return c.call(ctx, changeAction, func(ctx context.Context, signed func(*sdk.Options)) error {
		_, err := c.api.ChangeResourceRecordSets(ctx, &input, signed)
		return err
	})
}

func (c *Client) appendChange(list []types.Change, action types.ChangeAction, set publish.RRset) []types.Change {
	if len(set.Data) == 0 {
		return list
	}
	sent := &types.ResourceRecordSet{Name: &set.Name, Type: types.RRType(set.Type), TTL: aws.Int64(int64(set.TTL))}
	for _, data := range set.Data {
		spelled := cmp.Or(c.spelling[nameValue{set.Name, publish.Value{Type: set.Type, Data: data}}], data)
		sent.ResourceRecords = append(sent.ResourceRecords, types.ResourceRecord{Value: &spelled})
	}
	return append(list, types.Change{Action: action, ResourceRecordSet: sent})
}
