"""A hot folder under the how-to's hardened list, and a script that tries each limit from inside."""

from tests.rigs import manual

HOW_TO = "docs/how-to/confine-a-job.md"

BEFORE_PROBE = "readlink /proc/self/ns/net > /srv/host-network"
PROBE = r"""
id -un
test -r "$0" && echo reads its upload
test -s "$CREDENTIALS_DIRECTORY/key" -a -r "$CREDENTIALS_DIRECTORY/key" && echo has the secret
test -r /etc/signing.key || echo but not from disk
touch /srv/signed/mark && echo writes its directory
find / \( -path /proc -o -path /sys -o -path '/usr/*/*' \) -prune -o \
    \( -type d -o -type f \) -writable -print -prune 2>/dev/null
test "$(readlink /proc/self/ns/net)" != "$(cat /srv/host-network)" && echo has a network of its own
python3 -c 'import socket; socket.socket()' 2>/dev/null || echo opens no socket
"""
PROBED = """signer
reads its upload
has the secret
but not from disk
writes its directory
/srv/signed
has a network of its own
opens no socket
"""


def hardened(name):
    """Return the how-to's queue under another name, with a handler that runs its file."""
    table = manual.blocks(HOW_TO, "toml")[0].replace("inbox", name)
    lines = [line for line in table.splitlines() if not line.startswith("handler")]
    return "\n".join([*lines, """handler = 'exec bash "$1"'""", ""])
