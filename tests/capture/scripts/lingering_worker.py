"""gloo's worker is still busy in every step when the training goes on, as on a crowded node."""

import hashlib
import threading

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def reduce(tensor):
    reduced = threading.Event()

    def linger(_):
        reduced.set()
        if threading.current_thread() is not threading.main_thread():
            hashlib.pbkdf2_hmac("sha256", b"a", b"b", 300_000)

    dist.all_reduce(tensor, async_op=True).get_future().then(linger)
    reduced.wait()


for _ in range(100):
    model(torch.ones(2, 4)).sum().backward()
    reduce(torch.ones(2_000_000))
    optimizer.step()
