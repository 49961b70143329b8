"""The former name of `transport`, until all have switched."""

from spoold.protocol.transport import PATIENCE, RETRY_INTERVAL, no_daemon, raise_if_refused
from spoold.protocol.transport import Transport as Client

__all__ = ["PATIENCE", "RETRY_INTERVAL", "Client", "no_daemon", "raise_if_refused"]
