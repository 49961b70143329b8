"""JSON for the small messages and records that every attempt has several of."""

import json
from _json import encode_basestring_ascii, make_encoder

# json.dumps makes such an encoder anew for each call, which takes longer than using it.
_encode = make_encoder(
    None, json.JSONEncoder().default, encode_basestring_ascii, None, ":", ",", False, False, True
)


def encode(value: object) -> str:
    """Return a value as ASCII text without spaces."""
    return "".join(_encode(value, 0))
