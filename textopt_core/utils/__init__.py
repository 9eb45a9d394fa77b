"""General helpers that know nothing of searches."""
