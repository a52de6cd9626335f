package publish_test

import (
	"slices"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
)

func TestStaleDataChangesNothing(t *testing.T) {
	story(t, func(w *world) {
		east := w.start("east").want("www 10.0.0.1", "api 10.0.0.2")
		w.start("west").want("www 10.1.0.1")
		east.tell(stale(listing("www 10.0.0.9")))
		time.Sleep(25 * time.Hour)
		w.expectNoRemovals()
		w.expect(www, publish.A, "10.0.0.1", "10.1.0.1")
		w.expectStatus(east, "held=www.example.test.: no contact")

		east.want("www 10.0.0.9")
		w.expect(www, publish.A, "10.0.0.9", "10.1.0.1")
		w.expect("api."+origin, publish.A)
	})
}

func TestRemovalOfAnySizeGoesAtOnce(t *testing.T) {
	story(t, func(w *world) {
		web, batch := numbered("www 10.0.0.%d", 16), numbered("shop/batch:n%d 10.0.1.1", 500)
		east := w.start("east", allowAll).want(slices.Concat(web, batch)...).want(web[:4]...)
		w.expect(www, publish.A, numbered("10.0.0.%d", 4)...)
		w.expect("n500."+origin, publish.A)
		w.expectStatus(east, "published=1\n")
	})
}

func TestDoubtAboutOneServiceHoldsOnlyItsRecords(t *testing.T) {
	for _, doubt := range []string{"stale", "incomplete"} {
		t.Run(doubt, func(t *testing.T) {
			story(t, func(w *world) {
				east := w.start("east", allowAll).want("www 10.0.0.1", "www 10.0.0.2", "api 10.0.0.3", "shop/cart:cart 10.0.1.1", "shop/cart:www 10.0.1.1")
				east.tell(incomplete(publish.AnyNamespace, listing("www 10.0.0.2", "shop/cart: "+doubt)))
				w.expect(www, publish.A, "10.0.0.2", "10.0.1.1")
				w.expect("api."+origin, publish.A)
				w.expect("cart."+origin, publish.A, "10.0.1.1")
				w.expectStatus(east, "held=cart.example.test.")

				east.want("www 10.0.0.2")
				w.expect(www, publish.A, "10.0.0.2")
				w.expect("cart."+origin, publish.A)
			})
		})
	}
}

// After a restart, nothing says which service a claimed value came from.
func TestLeftoverStaysWhileANamespaceThatMayHaveItIsUnread(t *testing.T) {
	story(t, func(w *world) {
		withShop := func(_ *member, o *publish.Options) {
			o.Allow = append(o.Allow, publish.Rule{Namespace: "shop", Pattern: "*.shop"})
		}
		w.start("east", withShop).want("www 10.0.0.1", "shop/cart:cart.shop 10.0.0.2").stop()
		east := w.start("east", withShop).tell(incomplete("shop", listing()))
		w.expect(www, publish.A)
		w.expect("cart.shop."+origin, publish.A, "10.0.0.2")
		w.expectStatus(east, "held=cart.shop.example.test.: unread")
		east.want()
		w.expect("cart.shop."+origin, publish.A)
	})
}

func TestWhatOnlyAnotherHubLacksIsNotWithdrawn(t *testing.T) {
	story(t, func(w *world) {
		east := w.start("east").want("www 10.0.0.1", "api 10.0.0.2")
		east.ineligible.Store(true)
		east.tell(incomplete("default", listing("www 10.0.0.1")))
		east.ineligible.Store(false)
		time.Sleep(10 * beat)
		w.expectStatus(east, "role=writer")
		w.expect("api."+origin, publish.A, "10.0.0.2")
	})
}
