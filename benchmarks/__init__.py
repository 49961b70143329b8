"""spoold beside its peers: `make bench`, or `make bench ONLY="rates latency"`."""
