package virtual

import (
	"context"

	"github.com/corednsnomad/coredns-nomad/internal/nft"
)

// tableName is that of the nftables table, of the family ip.
const tableName = "coredns-nomad"

// kernel is the node's packet filter and interfaces. Only the last three methods may run beside others.
type kernel interface {
	// lock fails if a Router in another process has the table. close releases it.
	lock() error
	close()
	// read returns the rules that an earlier process left, as far as they fit into so many
	// bytes. They are live if they are still in force. Others come without their routes.
	read(bytes int) (inherited rules, live bool, err error)
	// adopt takes over the live table that read returned, and changes none of its routes.
	adopt(inherited rules) error
	// replace makes all the whole of the table.
	replace(all rules) error
	// update changes some addresses. It fails unless the table is as it was last written.
	update(before, after rules, changed []address) error
	// maintain keeps the table in force. It fails unless that is as it was last written.
	maintain() error
	// locate returns where the node sends a connection to each of its own ports, perhaps of only some with an error.
	// It also brings the table, and the bridges' ports, in line with the node's interfaces.
	locate(registered []target) (map[target]target, error)

	isBroadcast(address) bool
	// watchLinks calls changed whenever an interface may have changed, until ctx ends.
	watchLinks(ctx context.Context, changed func())
	// forgetFlows is nft.ForgetFlows.
	forgetFlows(untranslatedToo bool, stale func(nft.Flow) bool) error
}
