import hashlib
import io

import torch


def digest(model):
    """Of the pickled model, which would also show a hook left on it."""
    pickled = io.BytesIO()
    torch.save(model, pickled)
    return hashlib.sha256(pickled.getvalue()).hexdigest()
