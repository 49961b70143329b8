"""The environment that this process was given."""


def original() -> dict[bytes, bytes]:
    """Under cron's C locale Python adds LC_CTYPE to its own, which changes what `sort` does."""
    with open("/proc/self/environ", "rb") as file:
        settings = [setting.partition(b"=") for setting in file.read().split(b"\0")]
    return {name: value for name, equals, value in settings if name and equals}
