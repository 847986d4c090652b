"""One process, 4 samples a step: `single.py VARIANT`."""

import gc
import sys
import threading

import torch

variant = sys.argv[1]
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 2))
if variant == "evaluates_first":
    with torch.no_grad():
        for _ in range(40):
            model(torch.randn(16, 8))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
if variant == "compiled":
    model = torch.compile(model, backend="aot_eager")


def train(steps):
    # A collection with nothing to search can be too brief to be kept.
    _searched = [[] for _ in range(100_000 * (variant == "pauses"))]
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(4, 8)).square().mean().backward()
        if variant == "pauses":
            with torch.profiler.record_function("pauses"):
                gc.collect()
                torch.save(model.state_dict(), "checkpoint.pt")
        optimizer.step()


if variant == "profiles":
    train(int(sys.argv[2]))
    with torch.profiler.profile() as profile:
        train(2)
    print(sum(event.name == "aten::addmm" for event in profile.events()), "products")
if variant == "threaded":
    thread = threading.Thread(target=train, args=[7])
    thread.start()
    thread.join()
else:
    train(12)
print("trained")
