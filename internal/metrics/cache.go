package metrics

var cacheQueries = newCounter("cache_queries_total", "Queries for outside names, by where the reply came from.", "result")

// The queries for outside names, by where the reply came from.
var (
	CacheHits   = cacheQueries.WithLabelValues("hit")
	CacheMisses = cacheQueries.WithLabelValues("miss")
	CacheStale  = cacheQueries.WithLabelValues("stale")
)
