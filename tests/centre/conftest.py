import time

import pytest


@pytest.fixture(autouse=True)
def zone():
    """Sets the zone in which times without one are read: UTC, unless a test calls it."""
    with pytest.MonkeyPatch.context() as patch:

        def choose(name):
            patch.setenv("TZ", name)
            time.tzset()

        choose("UTC")
        yield choose
    time.tzset()
