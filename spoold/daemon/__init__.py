"""The event loop that wires intake, store, back ends and the socket together."""
