"""Turn the bytes of a user's file into text."""

from collections.abc import Iterable

import webencodings


def decoded(blocks: Iterable[bytes], errors: str = "replace") -> Iterable[str]:
    """Decode blocks as UTF-8, or as UTF-16 after its byte-order mark. `errors` is as in `open`."""
    return webencodings.iter_decode(blocks, webencodings.UTF8, errors)[0]
