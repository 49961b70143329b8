"""Putting an argument into shell code so that it stays text, whatever quotes it lands in."""

import re
from collections.abc import Sequence

_SAFE = re.compile(rb"[-_.+a-zA-Z0-9/]+")
_TOKEN = re.compile(rb"""\$\(|<<<?|\$'|\bcase\b|(?<![^\s;&|(])#|[\\'"`()\n]""")

# What is open at a point in the code, outermost first: any of " ' ` ( and #.
Context = bytes


def quote(text: bytes) -> bytes:
    """Quote `text` as one word, in GNU parallel's way, since --dry-run and --joblog show it."""
    if _SAFE.fullmatch(text):
        return text
    if not text:
        return b"''"
    return (b"'" + text.replace(b"'", b"'\"'\"'") + b"'").removeprefix(b"''").removesuffix(b"''")


def quote_within(context: Context, text: bytes) -> bytes:
    """Quote `text` for a place where the quotes of `context` are open."""
    if context.endswith(b"#"):
        return quote(text.replace(b"\n", b" "))
    if context.endswith(b"'"):
        code = text.replace(b"'", b"'\"'\"'")
    elif context.endswith(b'"'):
        # GNU's quotes stay, and show: `bash -c "echo {}"` depends on them.
        code = re.sub(rb'[\\"$`]', rb"\\\g<0>", quote(text))
    else:
        code = quote(text)
    return re.sub(rb"[\\`]", rb"\\\g<0>", code) if b"`" in context else code


def contexts(code: bytes, positions: Sequence[int]) -> list[Context]:
    """Return the context of each position. Code too complex to follow counts as unquoted."""
    found: list[Context] = []
    context: Context | None = b""
    position = 0
    while context is not None and (token := _TOKEN.search(code, position)):
        while len(found) < len(positions) and positions[len(found)] < token.start():
            found.append(context)
        is_escape = token[0] == b"\\" and not context.endswith((b"'", b"#"))
        position = token.end() + is_escape
        context = _after(context, token[0])
    if context not in (b"", b"#"):
        return [b""] * len(positions)
    return found + [context or b""] * (len(positions) - len(found))


def _after(context: Context, token: bytes) -> Context | None:
    """Return the context after `token`, or None if it begins syntax that is not followed here."""
    inside = context[-1:]
    if inside in (b"'", b"#"):
        closers = (b"\n",) if inside == b"#" else (b"'", b"$'")
        return context[:-1] if token in closers else context
    if token == inside and token in b'"`':
        return context[:-1]
    if token in (b"$(", b"`"):
        return context + token[-1:]
    if inside == b'"':
        return context
    if token in (b"<<", b"$'") or (token == b"case" and context):
        return None
    if token == b")" and inside == b"(":
        return context[:-1]
    return context + token if token in (b"'", b'"', b"(", b"#") else context
