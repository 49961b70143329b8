"""The foreground pool, and its two front ends: `spoold run` and `spoold shell`."""
