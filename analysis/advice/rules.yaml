# The built-in rules. A site file overrides any of it: see docs/reference/sites.md.
#
# `least_saving` is the share of a step from which a rule speaks, where it differs from the general
# one. Thresholds are proposals of this project, unless a comment names who states them.
# `where` is the setting to blame, for a finding that has no place in the code.
# In the wording, {name} stands for a number or a name that the rule found.

least_saving: 0.05

# The shares of a cause's cost that a change wins: at least, likely and at most. A rule without
# `wins` removes its cause. These are our judgement, where no check has a model of the change.
wins:
  all: [0.6, 1, 1]
  most: &most [0.4, 0.8, 1]
  some: &some [0.15, 0.55, 1]

sources:
  - &tuning https://github.com/pytorch/tutorials/blob/main/recipes_source/recipes/tuning_guide.py
  - &kineto https://github.com/pytorch/kineto/blob/4ad7d8615411ce93b1efa75ddfa8ee8c2b206413/tb_plugin/torch_tb_profiler/profiler/data.py
  - &performance https://github.com/stas00/ml-engineering/blob/master/training/performance/README.md
  - &network https://github.com/stas00/ml-engineering/blob/master/network/README.md
  - &parallelism https://github.com/stas00/ml-engineering/blob/master/training/model-parallelism/README.md
  - &fsdp https://docs.pytorch.org/docs/stable/distributed.fsdp.fully_shard.html
  - &alcf https://github.com/argonne-lcf/user-guides/blob/main/docs/polaris/data-science/frameworks/pytorch.md
  - &olcf https://github.com/olcf/olcf-user-docs/blob/master/software/analytics/pytorch_frontier.rst
  - &nersc https://github.com/NERSC/sc24-dl-tutorial
  - &pop https://co-design.pop-coe.eu/metrics/index.html
  - &hta https://github.com/facebookresearch/HolisticTraceAnalysis
  - &stragglers https://github.com/ByteDance-Seed/StragglerAnalysis
  - &schedules https://github.com/pytorch/pytorch/blob/main/torch/distributed/pipelining/schedules.py
  - &matrices https://docs.nvidia.com/deeplearning/performance/dl-performance-matrix-multiplication/index.html
  - &nccl https://docs.nvidia.com/deeplearning/nccl/archives/nccl_2307/user-guide/docs/troubleshooting.html

rules:
  hung_rank:
    cause: hang
    title: "{culprits} kept the job from going on"
    advice: >-
      The others only wait, so look at what blocks there: a read, a lock, a loader's worker, an
      endless loop, or data that ended earlier than on other ranks. If it is work that takes this
      long, share it out or do it before the job. A short time-out ends the next hang early.
    change: &short_timeout init_process_group(..., timeout=datetime.timedelta(minutes=10))
    source: &flight_recorder https://github.com/pytorch/tutorials/blob/main/unstable_source/flight_recorder_tutorial.rst
  mismatched_collective:
    cause: hang
    title: "{culprits} made another call than the rest"
    advice: >-
      All members of a group must call the same collectives in the same order, with tensors of the
      same size. Look for a branch that depends on the rank or its data, such as logging, saving or
      a skipped batch. With the setting below, PyTorch checks each call, which is slower.
    change: export TORCH_DISTRIBUTED_DEBUG=DETAIL
    source: *flight_recorder
  hung_device:
    cause: hang
    title: "{culprits} stopped on the GPU or its link"
    advice: >-
      Look for a CUDA error in the log of these ranks, and for Xid errors in `dmesg` on their
      nodes. If the same node fails again, leave it out and tell the centre.
    change: "#SBATCH --exclude=NODE"
    source: *flight_recorder
  hung_job:
    cause: hang
    title: The job stood still, and no single rank is to blame
    advice: >-
      If the ranks are in a collective, suspect the network, and run with NCCL_DEBUG=INFO. If they
      are elsewhere, suspect what they share, such as a file system or a server. If ranks left no
      dump or stack, those may be the culprits.
    change: *short_timeout
    source: *flight_recorder
  slow_input:  # Kineto's plug-in speaks from 5% too.
    cause: input_pipeline
    title: Training waits for its input
    advice: >-
      Load batches in more worker processes, with a core for each. If the workers wait for storage,
      pack small files into a few large ones, or copy them to the node first.
    change: DataLoader(..., num_workers={workers}, persistent_workers=True)
    source: *kineto
    thresholds: {most_workers: 16}
  slow_input_on_some:
    cause: input_pipeline
    title: A slow loader holds up all ranks
    advice: >-
      Find out why input is slower there: larger samples in that shard, or slow storage on that
      node. Until then, more workers hide it.
    change: DataLoader(..., num_workers={workers}, persistent_workers=True)
    source: *kineto
  slow_feed:
    cause: input_pipeline
    title: Training waits for its input
    advice: >-
      Make batches ahead of the loop and in parallel, with a core for each maker. Threads are enough
      for reading, but Python code needs processes. Better still, prepare the samples only once.
    change: "{faster_feed}"
    source: *tuning
    wins: [0.5, 0.9, 1]
  loader_restarts:
    cause: input_pipeline
    title: The loader's workers start anew in every epoch
    advice: >-
      Keep the workers alive between epochs. The first batch of an epoch is still awaited, which
      only longer epochs make rarer.
    change: DataLoader(..., persistent_workers=True)
    source: https://github.com/IDRIS-CNRS/DLO-JZ/blob/989a2ec9a4ce264f428ec9c9a0b8ee185c6a9d2f/Jour2/tp_dlojz_jour2/solutions/dlojz2_2.py
  slow_handover:
    cause: input_pipeline
    title: Receiving a batch from the workers takes long
    advice: >-
      The workers keep up, so more would not help. Have them return a few tensors, not many small
      ones or Python objects. With a GPU, pinning moves the receiving to another thread.
    change: DataLoader(..., collate_fn=into_few_tensors, pin_memory=True)
    source: *tuning
    wins: *some
    least_saving: 0.08
  loader_lacks_cores:
    cause: input_pipeline
    title: The loader's workers take cores from the training
    advice: >-
      More workers would not help. Give each rank a core for every worker as well as its own, or
      prepare the samples once, before training.
    change: "#SBATCH --cpus-per-task={cores}"
    source: *alcf
    wins: *most

  garbage_collection:
    cause: garbage_collection
    title: Python's garbage collector stops the training
    advice: >-
      Remove any gc.collect() from the loop. Then take the objects made during set-up out of the
      collector's sight, and let it run less often.
    change: 'gc.collect(); gc.freeze(); gc.set_threshold(100_000)  # once, before the loop'
    where: Python's garbage collector
    source: *performance
    thresholds: {least_saving_if_seen_once: 0.25}
  checkpoint_in_loop:
    cause: checkpoint_io
    title: Saving stops the training
    advice: >-
      Save less often, or in the background with torch.distributed.checkpoint.async_save. At the
      interval below, saving takes about 1% of the time.
    change: "{line}"
    where: "{function}()"
    source: *performance

  frequent_evaluation:
    cause: evaluation
    title: Evaluation takes much of the job
    advice: >-
      Evaluate less often, on a fixed part of the data, or in a job of its own that reads the
      checkpoints. At the interval below, evaluation takes about 5% of the time.
    change: "{line}"
    source: *performance
    least_saving: 0.1
    wins: *most
    thresholds: {share: 0.05}
  evaluation_on_one_rank:
    cause: evaluation
    title: One rank evaluates while the others wait
    advice: Share the validation data among all ranks, and sum their results with one all-reduce.
    change: DataLoader(validation, sampler=DistributedSampler(validation, shuffle=False))
    source: *performance
  sudden_slowdown:
    cause: slowdown
    title: Steps became slower during the job
    advice: >-
      Look at what the script changes at that step, such as the data, the frozen layers or the
      logging. If it changes nothing, ask the centre about the nodes and the file system at that time.
    where: step {step}
    source: *performance
    wins: *most
  gradual_slowdown:
    cause: slowdown
    title: Steps keep getting slower
    advice: >-
      Look for something that grows with each step and is gone through again, such as a list of
      results, or a tensor that is kept with its graph.
    source: &faq https://docs.pytorch.org/docs/stable/notes/faq.html
    wins: *most
  stalls:
    cause: slowdown
    title: Single steps stall the job
    advice: >-
      Look at what the script does only now and then, such as an upload, a metric or a new epoch,
      and move it to another thread or job. If it does nothing there, ask the centre about the file
      system at that time.
    source: *performance
    least_saving: 0.1
    wins: *most
  growing_memory:
    cause: slowdown
    title: Memory keeps growing, and will run out
    advice: >-
      Look for results that are kept from step to step. A loss that is added to a total keeps its
      whole graph, unless it is detached.
    change: total += loss.item()
    source: *faq
    thresholds: {hours: 48}
  slow_startup:
    cause: startup
    title: Start-up takes much of the job
    advice: >-
      Import Python's packages from a container or from the node's own disk, prepare the data in an
      earlier job, and keep the cache of torch.compile between jobs. Or ask for fewer, longer jobs.
    source: *performance
    least_saving: 0.1
    wins: *some
    thresholds: {seconds: 30, seconds_if_stopped: 300}
  growing_startup:
    cause: startup
    title: Start-up grows with the size of the job
    advice: >-
      Every rank reads the same packages, weights and index from shared storage. Import from a
      container or the node's own disk, and let one rank read the rest and broadcast it. If the
      ranks are slow to meet, ask the centre for the right network interface.
    source: *performance
    least_saving: 0.1
    wins: *some
    thresholds: {seconds: 10, times: 1.5}
  recompilation:
    cause: recompilation
    title: torch.compile keeps compiling
    advice: >-
      Let shapes vary, or pad them to a few sizes, and pass numbers that change as tensors. The
      variable below makes torch print what changed each time.
    change: >-
      model = torch.compile(model, dynamic=True)  # see why with TORCH_LOGS=recompiles
    source: &compile https://docs.pytorch.org/docs/stable/torch.compiler_troubleshooting.html
    wins: *most
    thresholds: {times: 4}
  graph_breaks:
    cause: recompilation
    title: The compiled graph is broken into many
    advice: >-
      Move printing, .item() and tests of a tensor's value out of the compiled code, since operators
      are fused only within one graph.
    change: >-
      torch.compile(model, fullgraph=True)  # raises at each break, with its reason
    source: *compile
    thresholds: {lines: 4}
  duplicate_data:
    cause: duplicate_data
    title: Ranks train on the same samples
    advice: >-
      Give each replica its own part of the data. A stream must be divided by rank, and random
      draws need a seed that differs by rank.
    change: >-
      DataLoader(dataset, sampler=DistributedSampler(dataset))  # and sampler.set_epoch(epoch)
    source: https://docs.pytorch.org/docs/stable/data.html#torch.utils.data.distributed.DistributedSampler
  slow_reads:
    cause: file_system
    title: The loader waits for the file system
    advice: >-
      Copy the data to the node's own disk at the start of the job, or pack small files into a few
      large ones that are read in order. More workers hide some of the wait.
    change: DataLoader(..., num_workers={workers}, persistent_workers=True)
    source: https://github.com/stas00/ml-engineering/blob/master/storage/README.md
  network_fallback:
    cause: network_fallback
    title: NCCL does not use the fast network
    advice: >-
      Load the centre's network plug-in for NCCL, and give a container the network's libraries and
      devices. With the variable below, the line "Using network" shows what NCCL chose.
    change: export NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,NET
    source: *nccl
    wins: *most
  idle_gpus:
    cause: unused_gpus
    title: The job has GPUs that it does not use
    advice: Start one rank for each GPU and move its model there, or ask Slurm for fewer GPUs.
    change: torchrun --nproc-per-node=gpu train.py
    source: https://slurm.schedmd.com/gres.html
    wins: *most
  shared_gpus:
    cause: unused_gpus
    title: Ranks share a GPU
    advice: Give each rank its own GPU before it makes any tensor there.
    change: torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    source: *tuning
    wins: *some
  throttling:
    cause: throttling
    title: A GPU is held back by heat or power
    advice: Tell the centre, with the node and the time. Until it is mended, keep jobs off that node.
    change: "#SBATCH --exclude=NODE"
    source: https://docs.nvidia.com/deploy/nvml-api/group__nvmlClocksEventReasons.html
    wins: *some
  far_cores:
    cause: cpu_placement
    title: Ranks run on cores that are far from their GPUs
    advice: >-
      Bind each rank to the cores beside its GPU, as the centre's guide shows. Launches and copies
      then need not cross the link between the sockets.
    change: >-
      srun --cpu-bind=mask_cpu:MASKS ...  # with the cores beside each rank's GPU
    where: the job's CPU binding
    source: *olcf

  slow_rank:
    cause: straggler
    title: All ranks wait for a slower one
    advice: >-
      Share out whatever it does alone, or do it less often. If its work is the same and its
      kernels are slower, check that GPU's clock and throttling, and tell the centre.
    change: "if rank == {rank} and step % 100 == 0: ...  # work that only this rank does"
    where: rank {rank}
    source: *pop
    least_saving: 0.08
  slow_node:
    cause: straggler
    title: All ranks wait for a slower node
    advice: Leave the node out, and tell the centre, so that it is checked.
    change: "#SBATCH --exclude={hosts}"
    where: the node {hosts}
    source: *pop
    least_saving: 0.08
  uneven_steps:
    cause: straggler
    title: Ranks take turns at being late
    advice: >-
      Give every rank the same amount of work in each step, by batching samples of like length or
      by a fixed number of tokens.
    change: DataLoader(..., batch_sampler=batches_of_like_length)
    where: the batches of the ranks
    source: *performance
    wins: *most
    least_saving: 0.15
  uneven_work:
    cause: uneven_work
    title: Replicas wait for the one with the longest sequences
    advice: >-
      Deal out each step's sequences so that all replicas, and all micro-batches, get the same work.
      Equal numbers of tokens are not enough where attention is large: its work grows with the
      square of each sequence's length.
    change: DataLoader(..., batch_sampler=batches_of_equal_work)
    where: the lengths of the sequences
    source: *stragglers
    least_saving: 0.08

  pipeline_imbalance:
    cause: pipeline_imbalance
    title: The pipeline waits for its longest stage
    advice: >-
      {move} Count the embedding and the loss as layers: with a large vocabulary, the last stage's
      head takes as long as several.
    change: "{new_split}"
    where: stage {stage}
    source: *stragglers
    least_saving: 0.08
  pipeline_bubble:
    cause: pipeline_bubble
    title: Stages wait while the pipeline fills and drains
    advice: "{less_bubble}"
    change: "{fuller_pipeline}"
    where: the pipeline's schedule
    source: *schedules
    thresholds: {bubble_share: 0.15}
    least_saving: 0.04

  slow_link:
    cause: slow_link
    title: One slow link holds up every collective
    advice: Leave the node out, and ask the centre to run nccl-tests on it.
    change: "#SBATCH --exclude={hosts}"
    where: the link of {hosts}
    source: *nccl
  network_below_rate:
    cause: slow_link
    title: The network carries far less than it should
    advice: >-
      The job may be on the management network. Load the site's network plug-in, name the fast
      interface, and check with nccl-tests on the same nodes.
    change: 'export {interface_variable}=...  # the fast interface, as named in the guide of the site'
    where: "{interface_variable}"
    source: *network
    thresholds: {share_of_link: 0.5, least_bytes: 1000000}

  sync_every_micro_step:
    cause: redundant_allreduce
    title: Gradients are reduced after every micro-batch
    advice: Only the last backward pass before an update needs to reduce. The result is the same.
    change: "with model.no_sync(): model(x).backward()  # all but the last of {micro_batches}"
    source: *tuning
    least_saving: 0.02

  exposed_communication:  # Kineto's plug-in speaks from 10% of communication, hidden or not.
    cause: communication
    title: Moving gradients takes too long for the work between
    advice: >-
      Do more work for each reduction, with a larger batch or by accumulating gradients, or send
      them in half precision. Each changes the numerics, so check convergence.
    change: "{compression}"
    source: *kineto
    least_saving: 0.1
    thresholds:
      least_saving_without_spare_core: 0.25
      least_gb_s_within_a_machine: 0.25
      least_core_share: 0.05
  buffer_broadcast:
    cause: communication
    title: DDP broadcasts the model's buffers before every forward pass
    advice: >-
      Buffers that never change, such as masks, need no broadcast. Without it, each rank keeps its
      own running statistics of BatchNorm, which only evaluation reads.
    change: DistributedDataParallel(model, broadcast_buffers=False)
    source: https://docs.pytorch.org/docs/stable/generated/torch.nn.parallel.DistributedDataParallel.html
  collectives_in_layer:
    cause: communication
    title: Layers stop in every pass to exchange data between ranks
    advice: >-
      Use a form of the layer that needs no other rank. SyncBatchNorm pays only if each rank has
      very few samples. That changes the numerics, so check convergence.
    change: "# model = nn.SyncBatchNorm.convert_sync_batchnorm(model)"
    source: *network
    least_saving: 0.1
  collectives_in_metric:
    cause: communication
    title: Metrics are gathered from all ranks in every step
    advice: >-
      Let each rank add up its own, and gather them once an epoch: call compute() less often, and
      leave out sync_dist and dist_sync_on_step for values of single steps.
    source: *network
    least_saving: 0.1
  collectives_in_loop:
    cause: communication
    title: The loop's own collectives hold up every step
    advice: >-
      They are not the framework's reduction of the gradients, so its settings would not help. Call
      them less often, send less, or let them run beside the computing with async_op=True.
    source: *network
    wins: *most
    least_saving: 0.1
  barriers_in_loop:
    cause: communication
    title: Barriers hold up every step
    advice: >-
      The reduction of the gradients already keeps the ranks in step. Keep a barrier only where a
      rank reads what another has written.
    change: "# dist.barrier()"
    source: *network
    least_saving: 0.1
  time_in_collectives:
    cause: communication
    title: Much of the time passes in collectives, moving data or waiting for unseen ranks
    advice: >-
      Find out which before changing anything: with a trace of every rank, a late one is told
      from a slow transfer.
    change: srun rankscope record --out profile -- python train.py
    source: *network
    wins: [0, 0.5, 1]
    least_saving: 0.1
  small_messages:
    cause: communication
    title: Many small collectives each pay the full latency
    advice: >-
      Send fewer and larger messages: raise the bucket or fusion size, and join tensors that the
      script reduces one by one.
    change: "{fewer_messages}"
    source: *network
    wins: *most
    least_saving: 0.1
    # On the source's cluster, bandwidth was poor below 8 MiB.
    thresholds: {small_bytes: 1048576, least_per_step: 8}
  poor_overlap:
    cause: communication
    title: Gradients travel after the backward pass, not during it
    advice: >-
      Use buckets small enough that the first are on their way while backward goes on. Declare
      layers in the order in which they run, and search for unused parameters only if there are any.
    change: DistributedDataParallel(model, bucket_cap_mb={bucket_mb}, find_unused_parameters=False)
    source: *tuning
    wins: *some
    least_saving: 0.1
    thresholds: {overlap_share: 0.5}
  gloo_on_gpus:
    cause: communication
    title: Gradients on GPUs travel through gloo
    advice: gloo copies every tensor to the host and back. NCCL, or RCCL on AMD, does not.
    change: torch.distributed.init_process_group("nccl")
    source: *kineto
    wins: *most
  nccl_leftovers:
    cause: communication
    title: A debugging variable turns off a fast path of NCCL
    advice: Remove it from the job script, unless the centre prescribes it.
    change: unset {variables}
    source: https://docs.nvidia.com/deeplearning/nccl/user-guide/docs/env.html
    wins: *most
  tensor_across_nodes:
    cause: communication
    title: Tensor parallelism crosses nodes
    advice: >-
      Every layer waits for these collectives, so keep each tensor-parallel group within a node. Give
      it neighbouring ranks, and no more than a node has. Let sharding, replicas or a pipeline cross.
    change: "{regrouping}"
    where: the tensor-parallel degree, and the order of the ranks
    source: *parallelism
  exposed_gathers:
    cause: communication
    title: Layers wait for their parameters to be gathered
    advice: >-
      Keep the parameters from the forward to the backward pass if memory allows. Otherwise shard
      layer by layer, and gather the next while one computes. A larger batch hides more.
    change: "{fewer_gathers}"
    source: *fsdp
  sharded_too_wide:
    cause: communication
    title: The model is sharded over more ranks than its memory needs
    advice: >-
      Sharding buys memory with traffic. Shard over as few ranks as hold the model, within a node if
      possible, and replicate across the rest.
    change: "{narrower}"
    source: *fsdp
    # Where free memory was not recorded, a rank is taken to have this much.
    thresholds: {harmless_bytes: 1.0e+9}
  model_traffic:
    cause: communication
    title: The parts of the model wait for one another's data
    advice: >-
      Keep the ranks that exchange the most within one node, share the model out over no more
      ranks than its memory needs, and give each rank more work between exchanges.
    change: "#SBATCH --distribution=block  # neighbouring ranks on one node"
    source: *network
    wins: *some
    least_saving: 0.1

  launch_bound:
    cause: host_overhead
    title: The GPU waits for the host to launch its work
    advice: >-
      Launch fewer, larger kernels: a larger batch, or a compiled model whose launches are
      replayed as CUDA graphs.
    change: "{fewer_launches}"
    source: *hta
    wins: *most
    least_saving: 0.1
  small_operators:
    cause: host_overhead
    title: Calling operators takes longer than their work
    advice: Replace Python loops over small tensors by one operator on a batch, or compile them.
    change: model = torch.compile(model)
    source: *tuning
    wins: *most
    least_saving: 0.25
    thresholds: {least_per_step: 500, small_us: 15}
  python_in_loop:
    cause: host_overhead
    title: Long stretches of Python hold up each step
    advice: >-
      Move that work out of the loop, do it every hundredth step, or, if it prepares input, give it
      to a DataLoader's workers. If it is the model's own, call fewer and larger operators.
    change: "if step % 100 == 0: ...  # logging, metrics and the like"
    source: *tuning
    least_saving: 0.1
    thresholds: {long_us: 1000}
  slow_host_operator:
    cause: host_overhead
    title: An operator keeps the host busy while the GPU is idle
    advice: >-
      It works on the CPU, or on very many tensors. Move its tensors to the GPU, give it fewer, or
      call it less often.
    change: "if step % 100 == 0: ...  # the call that leads to {operator}"
    source: *hta
    wins: *most
    least_saving: 0.1
  blocked_in_loop:
    cause: host_overhead
    title: Each step waits for something outside PyTorch
    advice: >-
      It may be reading files, logging over the network, a lock or a sleep. If it fetches input,
      give it to a DataLoader's workers.
    change: "if step % 100 == 0: ...  # or move it to another thread"
    source: *tuning
    thresholds: {blocked_share: 0.1, least_compute_share: 0.15}
  busy_thread:
    cause: host_overhead
    title: Another thread keeps the training from the interpreter
    advice: >-
      Python runs one thread at a time, and the training must win its turn back after every
      operator. Move that thread's work to a process, or let it sleep between its rounds.
    change: >-
      multiprocessing.Process(target=...)  # in place of threading.Thread
    source: https://docs.python.org/3/library/sys.html#sys.setswitchinterval
    least_saving: 0.1
  anomaly_detection:
    cause: host_overhead
    title: Autograd's anomaly detection is on
    advice: It records a stack for every operator and checks every gradient. Use it only to debug.
    change: "{switch_off}"
    source: *tuning

  extra_work:
    cause: extra_work
    title: Work outside the model takes much of each step
    advice: >-
      It is no part of the passes or the optimizer, so no change to the model reaches it. Do it less
      often or on fewer tensors. If it prepares input, give it to a DataLoader's workers.
    source: *tuning
    wins: *most
    least_saving: 0.1
  costly_function:
    cause: extra_work
    title: A function that trains nothing takes much of each step
    advice: >-
      It has no gradient and no matrix work. If its result stays the same, compute it once. If not,
      call it less often, or replace its loops by a few operators on whole tensors.
    source: *tuning
    wins: *most
    least_saving: 0.12
  costly_backward:
    cause: extra_work
    title: One part's backward pass takes far longer than its forward pass
    advice: >-
      Picking a few rows of a large tensor makes a gradient of the whole tensor. Give a large
      embedding sparse gradients, and cut a tensor once with unbind or split, not slice by slice.
    change: "nn.Embedding(..., sparse=True)  # for SGD, Adagrad or SparseAdam"
    source: https://github.com/pytorch/pytorch/issues/5309
    least_saving: 0.15
    thresholds: {times_forward: 10}
  recomputation:
    cause: extra_work
    title: The backward pass runs the forward pass again
    where: activation checkpointing
    advice: That saves memory. If there is memory to spare, turn it off, or keep it for fewer layers.
    change: "gradient_checkpointing=False  # or call the layers without torch.utils.checkpoint"
    source: *performance
    least_saving: 0.1
  extra_chains:
    cause: fusion
    title: Work outside the model passes over memory many times
    advice: >-
      Compiling the model would not reach it. Do it less often or on fewer tensors, work in place,
      or compile that function.
    source: *tuning
    wins: *most
    least_saving: 0.1
  extra_copies:
    cause: memory_copy
    title: Work outside the model copies tensors in every step
    advice: >-
      Compiling the model would not reach it. Copy less often, or use views in place of clone(),
      contiguous() and cat().
    source: *tuning
    wins: *most
    least_saving: 0.1

  host_sync:
    cause: host_sync
    title: Calls that wait for the GPU leave it idle afterwards
    advice: >-
      While the host waits, it launches nothing. Keep sums and conditions on the GPU, read them
      every so many steps, and copy batches without blocking.
    change: "{unblocked}"
    source: *tuning
    wins: *most

  pageable_copies:
    cause: memory_copy
    title: Copies to the GPU come from pageable memory
    advice: >-
      Pin what is copied, and copy without blocking. The second does nothing without the first.
      Make small tensors once, on the GPU.
    change: "{pinned}"
    source: *tuning
    wins: *some  # A pinned copy is faster, but still takes time.
    least_saving: 0.02
  exposed_copies:
    cause: memory_copy
    title: The GPU computes nothing while data crosses from or to the host
    advice: >-
      Keep on the GPU what is needed again, such as offloaded weights, if they fit. Send the rest in
      a smaller type, and from pinned memory on a stream of its own, while the last batch computes.
    change: |-
      side = torch.cuda.Stream()  # once
      with torch.cuda.stream(side): ahead = batch.to(device, non_blocking=True)
      torch.cuda.current_stream().wait_stream(side)  # just before it is used
      ahead.record_stream(torch.cuda.current_stream())
    source: *tuning
    wins: *most
    thresholds: {time_share: 0.1}
  layout_conversions:
    cause: memory_copy
    title: Convolutions convert the layout of their tensors in every call
    advice: Keep the model and its input in the layout that the kernels use.
    change: 'model.to(memory_format=torch.{layout})  # and the input likewise'
    source: *tuning
    wins: *most
    least_saving: 0.03
  tensor_copies:
    cause: memory_copy
    title: Much of each step copies tensors
    advice: >-
      Use views in place of clone(), contiguous() and cat(), make tensors in the type and layout
      in which they are used, or let the compiler fold the copies into their neighbours.
    change: model = torch.compile(model)
    source: *tuning
    wins: *most
    least_saving: 0.15

  memory_nearly_full:
    cause: memory_pressure
    title: The GPU's memory is nearly full
    advice: >-
      A slightly larger input may end the job. Use mixed precision, a smaller batch, or activation
      checkpointing, which typically costs a fifth of the throughput.
    change: torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)
    where: the sizes of the batch and the model
    source: *kineto
    thresholds: {peak_share: 0.9}  # Kineto's plug-in
  allocator_stalls:
    cause: memory_pressure
    title: The GPU waits while memory is allocated and freed
    advice: >-
      Remove any torch.cuda.empty_cache() from the loop, keep shapes steady, and let the allocator
      grow its blocks. In the first steps of a job this is normal.
    change: export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True
    source: *performance
    wins: *most
  out_of_memory:
    cause: memory_pressure
    title: A run ran out of memory
    advice: >-
      Use a smaller batch, and accumulate gradients to keep the global one. If it was the host's
      memory, ask for more, or use fewer loader workers.
    change: "#SBATCH --mem=0  # all of the node's memory"
    where: the sizes of the batch and the model
    source: *performance

  too_many_threads:
    cause: cpu_placement
    title: The ranks start more threads than they have cores
    advice: Give each rank as many threads as it has cores to itself.
    change: 'torch.set_num_threads({threads})  # or export OMP_NUM_THREADS={threads}'
    where: torch.set_num_threads or OMP_NUM_THREADS
    source: *tuning
    wins: *most
    least_saving: 0.1
  shared_cores:
    cause: cpu_placement
    title: Ranks are bound to the same cores while others are free
    advice: Remove any binding from the script, and let Slurm give each rank cores of its own.
    change: srun --cpus-per-task={cores} --cpu-bind=cores ...
    where: the ranks' binding to cores
    source: *olcf
    least_saving: 0.1
  descheduled:
    cause: cpu_placement
    title: A rank keeps losing its core
    advice: >-
      Something else runs on its cores: another rank, loader workers or another job. Bind each rank
      to cores of its own.
    change: srun --cpu-bind=cores ...
    where: the ranks' binding to cores
    source: *olcf
    least_saving: 0.1

  no_tensor_cores:  # Kineto's plug-in speaks when none is used.
    cause: precision
    title: Matrix work runs in FP32, far below the GPU's rate in 16 bits
    advice: Use mixed precision. It changes the numerics, so check convergence.
    change: 'with torch.autocast("cuda", torch.{half}):  # around forward and the loss{scaler}'
    source: *nersc
    least_saving: 0.1
  no_mixed_precision:
    cause: precision
    title: Matrix work runs in TF32, at half the rate of bfloat16
    advice: Use mixed precision. It changes the numerics, so check convergence.
    change: 'with torch.autocast("cuda", torch.bfloat16):  # around forward and the loss'
    source: *nersc
    least_saving: 0.1
  outside_autocast:
    cause: precision
    title: Part of the matrix work is left out of mixed precision
    advice: >-
      It runs outside autocast, or after a .float(). That may be meant, so check convergence after
      the change.
    change: 'with torch.autocast("cuda", torch.{half}):  # around that part too'
    source: *nersc
    least_saving: 0.1
  double_precision:
    cause: precision
    title: The model computes in double precision
    advice: >-
      Training rarely needs it, and it often comes in unasked with NumPy's arrays. Check that the
      results hold in single precision.
    change: model.float(); batch.float()
    source: *tuning
    least_saving: 0.1

  unfused_chains:
    cause: fusion
    title: Chains of small operators each pass over memory
    advice: >-
      Compile them into one kernel. `rankscope fuse` times the fused kernels without running the
      job again.
    change: model = torch.compile(model)
    source: *tuning
    wins: *most
    thresholds: {time_share: 0.15, time_share_on_cpu: 0.25, shortest_on_cpu: 4}
  unfused_optimizer:
    cause: fusion
    title: The optimizer passes over its tensors many times
    advice: Use the fused form. Measure it, since it gained nothing in the source's own run.
    change: 'torch.optim.AdamW(..., fused=True)  # Adam and SGD likewise'
    source: *nersc
    wins: *some
    thresholds: {time_share: 0.1, time_share_on_cpu: 0.3}

  underfilled_waves:
    cause: kernel_shape
    title: Large kernels leave part of the GPU empty
    advice: "Change the batch or the shape, so that the last wave of blocks is full. {suggestion}"
    change: "{new_shape}"
    source: *matrices
    wins: *some
    thresholds: {kernel_share: 0.05}
  delegate_fallback:
    cause: delegate_fallback
    title: The {delegate} delegate leaves operators to {fallback}
    advice: Replace them with operators that the delegate supports, or move them out of the model.
    change: |-
      # Lists the nodes that a GPU refuses, and why.
      tf.lite.experimental.Analyzer.analyze(model_path="model.tflite", gpu_compatibility=True)
    source: https://ai.google.dev/edge/litert/models/model_analyzer
    wins: *some
  misaligned_gemm:
    cause: kernel_shape
    title: Matrix dimensions do not suit the Tensor Cores
    advice: "Pad the vocabulary, the width or the batch. {suggestion}"
    change: 'size = -(-size // 64) * 64  # or further, to a multiple of 64, which suits every type'
    source: *matrices
    wins: *some
    least_saving: 0.02

  poor_scaling:
    cause: poor_scaling
    title: The job is too small for this many ranks
    advice: >-
      Ask for fewer, or give each rank more work. `rankscope forecast` finds the size for an
      efficiency, a deadline or a budget.
    change: "#SBATCH --nodes={nodes} --ntasks={ranks}"
    where: the number of ranks
    source: *pop
    thresholds: {efficiency: 0.8, unexplained: 0.2}  # POP
