import dataclasses
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spoold.protocol import commands, messages, output, queries, slots, submission
from spoold.system import channel
from spoold.system.channel import BadMessage

LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters())
JSON = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))
REQUESTS = {
    messages.name_of(kind): kind
    for module in (commands, output, queries, slots, submission)
    for kind in vars(module).values()
    if dataclasses.is_dataclass(kind) and issubclass(kind, messages.Request)
}
KINDS = st.sampled_from(list(REQUESTS.values()))


@given(st.lists(st.binary()), st.integers(1, 20))
def test_frames_survive_being_cut_anywhere(payloads, piece):
    sent = [({"n": number, "name": "\udcff"}, payload) for number, payload in enumerate(payloads)]
    stream = b"".join(channel.encode(*message) for message in sent)
    buffer, received = bytearray(), []
    for start in range(0, len(stream), piece):
        buffer += stream[start : start + piece]
        received += iter(lambda: channel.take(buffer), None)  # noqa: B023
    assert received == sent


@given(st.binary(), st.booleans())
def test_any_bytes_are_a_message_unfinished_or_refused(junk, framed):
    frame = b"\1" + len(junk).to_bytes(4) + bytes(4) + junk if framed else junk
    with suppress(BadMessage):
        message = channel.take(bytearray(frame))
        assert message is None or isinstance(message[0], dict)


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (b"GET / HTTP/1.1", "does not speak protocol 1"),
        (b"\1\xff\xff\xff\xff\0\0\0\0", "too large"),
        (b"\1\0\0\0\2\xff\xff\xff\xff", "too large"),
        (b"\1" + (100_000).to_bytes(4) + bytes(4) + b"[" * 100_000, "garbled"),
    ],
    ids=["version", "head", "payload", "nesting"],
)
def test_a_bad_frame_is_refused_without_waiting_for_the_rest(frame, words):
    with pytest.raises(BadMessage, match=words):
        channel.take(bytearray(frame))


@given(KINDS, st.data())
def test_any_fields_make_a_request_or_a_clear_error(kind, data):
    head = {"ask": kind.__name__.lower(), "client": [messages.REVISION, "9"]} | {
        f.name: data.draw(JSON) for f in dataclasses.fields(kind)
    }
    try:
        assert type(messages.decode_request(REQUESTS, head)) is kind
    except BadMessage as error:
        assert "has a bad value" in str(error)


@pytest.mark.parametrize(
    "change",
    [
        {"umask": True},
        {"umask": 1 << 70},
        {"name": "a\0"},
        {"name": "\ud800"},
        {"env": {"A": 1}},
        {"flags": [["one"]]},
        {"argv": "ls"},
        {"uid": 0},
        {"ask": "exec"},
    ],
)
def test_a_request_is_held_to_its_shape(change):
    request = submission.Submit(
        None, "\udcff", None, ["ls"], False, [("a", "b")], "/", {"A": ""}, 0
    )
    head = json.loads(json.dumps(messages.encode(request)[0]))
    assert vars(messages.decode_request(REQUESTS, head)) == vars(request)
    with pytest.raises(BadMessage):
        messages.decode_request(REQUESTS, head | change)
