"""The foreground pool, and its front ends: run, xargs, parallel and shell."""
