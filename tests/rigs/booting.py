"""A rig that boots on entry, and is taken down even if the boot fails half-way."""

from contextlib import AbstractContextManager


class Booted(AbstractContextManager):
    def __enter__(self):
        try:
            self._boot()
        except BaseException:
            self.__exit__()
            raise
        return self
