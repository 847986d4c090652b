# Each is explained where it first stands in a report's running text. An "s" may follow it.
rank: One process of the training job. There is usually one for each GPU.
profiled step: >-
  One update of the model while the profiler was recording. It is slower than the others, but only
  it can be looked into.
unprofiled step: One update of the model, timed while the profiler was off.
the host: The CPU side of a rank, which runs Python and launches the GPU's work.
host-bound: The CPU side sets the pace, so a faster GPU would not help.
collective: An exchange in which all ranks of a group take part, such as the all-reduce of gradients.
all-reduce: The collective that sums a tensor over all ranks. DDP uses it for gradients.
kernel: One function that runs on the GPU. The host launches it.
operator: One PyTorch operation, such as a convolution. On a GPU it launches kernels.
critical path: >-
  The chain of work, across ranks, that decides when a step ends. Speeding up anything else gains
  nothing.
efficiency: Speed-up divided by the growth in ranks. At 100%, twice the ranks train twice as fast.
parallel efficiency: The share of the ranks' time that is useful work.
global efficiency: Parallel efficiency, less what is lost because the same work takes longer.
throughput: Samples trained on in a second, over all ranks.
weak-scaling: Each rank keeps its batch, so the whole batch grows with the ranks.
strong-scaling: The whole batch stays the same, so each rank's share shrinks.
replay: A simulation of the traced step's dependencies, in which one thing can be changed.
straggler: A rank that the others regularly wait for.
bucket: A group of gradients that DDP reduces in one collective.
CUDA graph: A recorded series of kernels that the host launches with one call.
Tensor Core: The unit of an NVIDIA GPU that multiplies matrices at reduced precision.
FLOP: One floating-point operation. A TFLOP is a million million of them.
POP: Performance Optimisation and Productivity, a European centre whose metrics these are.
occupancy: The share of a GPU's thread slots that a kernel fills.
wave: As many blocks of a kernel as the GPU runs at once. The last wave may be part empty.
pageable: In ordinary host memory. A copy from it holds up the host, unlike one from pinned memory.
probe: A short benchmark of the network, run on the job's own nodes.
95% interval: The range that holds the true value in 95 of 100 such measurements.
clock error: How far the clocks of two hosts may still differ after they were aligned.
