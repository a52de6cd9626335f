// Command cloudflaresdk uses Cloudflare's own client on the fake at a URL, and prints what comes of each call.
// It is a module of its own, so that the product does not depend on that client.
//
//	cloudflaresdk URL TOKEN ZONE_ID
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"

	"github.com/cloudflare/cloudflare-go/v7/dns"
	"github.com/cloudflare/cloudflare-go/v7/option"
)

// set stands in for cloudflare.F, whose package imports every service.
func set[F, T any](field *F, value T) {
	target := reflect.ValueOf(field).Elem()
	target.FieldByName("Value").Set(reflect.ValueOf(value).Convert(target.FieldByName("Value").Type()))
	target.FieldByName("Present").SetBool(true)
}

func main() {
	ctx, zoneID := context.Background(), os.Args[3]
	records := dns.NewRecordService(option.WithBaseURL(os.Args[1]), option.WithAPIToken(os.Args[2]), option.WithMaxRetries(0))
	batch := func(params dns.RecordBatchParams) (firstID string) {
		set(&params.ZoneID, zoneID)
		result, err := records.Batch(ctx, params)
		if refusal, is := errors.AsType[*dns.Error](err); is {
			fmt.Println("refused:", refusal.StatusCode, refusal.Errors[0].Code)
		} else if err != nil {
			fmt.Println(err)
		} else if fmt.Println("batch:", len(result.Deletes), len(result.Patches), len(result.Posts)); len(result.Posts) > 0 {
			return result.Posts[0].ID
		}
		return ""
	}
	list := func(params dns.RecordListParams) {
		set(&params.ZoneID, zoneID)
		set(&params.PerPage, 2)
		set(&params.Order, dns.RecordListParamsOrderName)
		pager := records.ListAutoPaging(ctx, params)
		for pager.Next() {
			r := pager.Current()
			fmt.Println(r.Name, r.TTL, r.Type, r.Content, r.Proxied)
			var srv dns.SRVRecord
			if r.Type == "SRV" && srv.UnmarshalJSON([]byte(r.JSON.RawJSON())) == nil {
				fmt.Println("priority:", srv.Data.Priority)
			}
		}
		fmt.Println("listed:", pager.Err())
	}

	var a dns.ARecordParam
	set(&a.Name, "www.example.test")
	set(&a.Type, dns.ARecordTypeA)
	set(&a.TTL, 60)
	patch := dns.BatchPatchARecordParam{ARecordParam: a}
	set(&a.Content, "192.0.2.7")
	var data dns.SRVRecordDataParam
	set(&data.Priority, 1)
	set(&data.Weight, 2)
	set(&data.Port, 80)
	set(&data.Target, "www.example.test")
	var srv dns.SRVRecordParam
	set(&srv.Name, "_sip._udp.example.test")
	set(&srv.Type, dns.SRVRecordTypeSRV)
	set(&srv.TTL, 60)
	set(&srv.Data, data)

	var posts, patches, deletes dns.RecordBatchParams
	set(&posts.Posts, []dns.RecordBatchParamsPostUnion{a, srv})
	id := batch(posts)
	batch(posts)
	set(&patch.ID, id)
	set(&patch.TTL, 90)
	set(&patches.Patches, []dns.BatchPatchUnionParam{patch})
	batch(patches)
	list(dns.RecordListParams{})

	var exact, suffix dns.RecordListParamsName
	set(&exact.Exact, "www.example.test")
	set(&suffix.Endswith, "_nomad.example.test")
	for _, name := range []dns.RecordListParamsName{exact, suffix} {
		var params dns.RecordListParams
		set(&params.Name, name)
		list(params)
	}

	var deletion dns.RecordBatchParamsDelete
	set(&deletion.ID, id)
	set(&deletes.Deletes, []dns.RecordBatchParamsDelete{deletion})
	batch(deletes)
	batch(deletes)
}
