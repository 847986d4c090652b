"""The rules by which a finding may be extended to jobs that were not profiled."""

from enum import StrEnum


class Extension(StrEnum):
    """Which unprofiled jobs are taken to behave like a profiled one."""

    NAME = "same-name"
    SIZE = "same-size"

    @property
    def wording(self) -> str:
        return f"the same account, user{', job name' if self is Extension.NAME else ''} and size"
