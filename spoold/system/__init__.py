"""What Linux offers and spoold builds on: the event loop, threads, sockets, /proc and inotify."""
