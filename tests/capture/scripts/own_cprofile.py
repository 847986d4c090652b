"""12 marked steps, which the script profiles itself from the given one on."""

import cProfile
import sys


def work():
    pass


profiler = cProfile.Profile()
for step in range(12):
    if step == int(sys.argv[1]):
        profiler.enable()
    work()
    sys.rankscope_step()
profiler.disable()
print(sum(entry.callcount for entry in profiler.getstats() if entry.code is work.__code__), "calls")
