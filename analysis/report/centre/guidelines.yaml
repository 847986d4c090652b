# The rules of advice/rules.yaml as a centre's guide states them, for readers who have no profile.
#
# `title` says what to do, and `sign` how to tell that it applies. `advice` and `change` stand here
# only where the rule's own speak of one job or have blanks. An example's numbers are for a start.

sources:  # A name for each address that holds the key.
  tuning_guide.py: PyTorch, Performance Tuning Guide
  flight_recorder_tutorial: PyTorch, Flight Recorder tutorial
  pytorch/kineto: The recommendations of PyTorch's profiler plug-in
  training/performance: Machine Learning Engineering Open Book, on performance
  ml-engineering/blob/master/network: Machine Learning Engineering Open Book, on networks
  ml-engineering/blob/master/storage: Machine Learning Engineering Open Book, on storage
  training/model-parallelism: Machine Learning Engineering Open Book, on model parallelism
  fully_shard: PyTorch, documentation of FSDP
  argonne-lcf: ALCF, PyTorch on Polaris
  olcf-user-docs: OLCF, PyTorch on Frontier
  NERSC/sc24: NERSC, Deep Learning at Scale tutorial
  IDRIS-CNRS: IDRIS, course on optimised deep learning on Jean Zay
  pop-coe.eu: POP, efficiency metrics
  HolisticTraceAnalysis: Holistic Trace Analysis
  StragglerAnalysis: ByteDance, analysis of stragglers in large training jobs
  pipelining/schedules: PyTorch, pipeline schedules
  matrix-multiplication: NVIDIA, Matrix Multiplication Background
  litert/models/model_analyzer: Google, LiteRT's Model Analyzer
  docs/troubleshooting.html: NVIDIA, troubleshooting NCCL
  nccl/user-guide/docs/env: NVIDIA, NCCL's environment variables
  nvmlClocksEventReasons: NVIDIA, NVML's reasons for lower clocks
  notes/faq: PyTorch, frequently asked questions
  compiler_troubleshooting: PyTorch, troubleshooting torch.compile
  DistributedSampler: PyTorch, documentation of DistributedSampler
  parallel.DistributedDataParallel: PyTorch, documentation of DistributedDataParallel
  pytorch/issues/5309: PyTorch, issue 5309
  setswitchinterval: Python, documentation of the switch interval
  PrincetonUniversity/jobstats: Princeton University, Jobstats
  schedmd.com/gres: Slurm, generic resources
  schedmd.com/sbatch: Slurm, manual of sbatch
  schedmd.com/srun: Slurm, manual of srun
  schedmd.com/sacct: Slurm, manual of sacct
  schedmd.com/preempt: Slurm, pre-emption

rules:
  hung_rank:
    title: Set a short time-out, so that one stuck rank does not hold the whole job
    sign: >-
      A job stops making progress while its GPUs read as busy. All ranks but one wait in a
      collective.
    advice: >-
      Look for what blocks the one rank: a read, a lock, a loader's worker, an endless loop, or data
      that ends earlier than on the others. A short time-out ends a hang early.
    change: &timeout dist.init_process_group("nccl", timeout=datetime.timedelta(minutes=5))
  mismatched_collective:
    title: Call the same collectives on every rank
    sign: A job hangs at a step in which one rank logs, saves or skips a batch.
  hung_device:
    title: Report a node whose GPU stops
    sign: A job hangs with a CUDA error in one rank's log, or hangs on the same node more than once.
    advice: Tell the centre the job and the node. Until it is mended, keep your jobs off that node.
    change: &exclude '#SBATCH --exclude=node017  # the name of that node'
  hung_job:
    title: When all ranks hang, suspect what they share
    sign: A job stands still, and every rank is at the same place.
    advice: >-
      If the ranks are in a collective, suspect the network, and run with `NCCL_DEBUG=INFO`. If they
      are elsewhere, suspect a file system or a server. A short time-out ends a hang early.
    change: *timeout
  slow_input:
    title: Load batches in worker processes
    sign: Each step begins with a wait for its batch, and the GPU's use rises and falls.
    advice: >-
      Ask Slurm for a core for each worker and one for the training. Start with four workers, and
      add more while the step gets shorter. If the workers wait for storage, pack small files into a
      few large ones, or copy them to the node first.
    change: &workers loader = DataLoader(dataset, batch_size, num_workers=4, persistent_workers=True)
  slow_input_on_some:
    title: Give every rank input that is equally quick to load
    sign: One rank gets its batches later than the others, and all wait for it in every step.
    advice: >-
      Look for larger samples in one shard, or slow storage on one node. Shuffle samples across
      shards. Until then, more workers hide the difference.
    change: *workers
  slow_feed:
    title: Make batches ahead of the training loop
    sign: The loop takes its batches from a generator, a queue or DALI, and waits for each.
    change: *workers
  loader_restarts:
    title: Keep the loader's workers alive between epochs
    sign: The first step of every epoch takes far longer than the others.
    change: *workers
  slow_handover:
    title: Return a few large tensors from the loader
    sign: The loader's workers keep up, yet taking a batch from them is slow.
    advice: >-
      More workers do not help here. Have `collate_fn` stack the samples into a few tensors, not
      many small ones or Python objects. With a GPU, pinning moves the receiving to another thread.
    change: loader = DataLoader(dataset, batch_size, num_workers=4, pin_memory=True)
  loader_lacks_cores:
    title: Ask for a core for each of the loader's workers
    sign: Adding workers makes the training no faster, or slower.
    advice: >-
      Workers without cores of their own take them from the training. Ask for more cores, or prepare
      the samples once, before training.
    change: "#SBATCH --cpus-per-task=5  # for four workers and the training"
  garbage_collection:
    title: Keep Python's garbage collector out of the training loop
    sign: Steps pause now and then, at other times on each rank, and more often in larger jobs.
  checkpoint_in_loop:
    title: Save checkpoints less often, or in the background
    sign: All ranks stand still while a checkpoint is written.
    advice: >-
      Time one save. If a hundred times that passes between two saves, saving costs about 1%. To
      save more often, use `torch.distributed.checkpoint.async_save`.
    change: 'if step % 1000 == 0: torch.save(model.state_dict(), path)'
  frequent_evaluation:
    title: Evaluate less often
    sign: A large part of the job's time passes in validation, not in training.
    advice: >-
      Train for twenty times as long as an evaluation takes before the next one. Or evaluate on a
      fixed part of the data, or in a job of its own that reads the checkpoints.
    change: 'if step % 1000 == 0: evaluate(model)'
  evaluation_on_one_rank:
    title: Share evaluation among all ranks
    sign: Rank 0 goes through the validation data alone, while the other GPUs wait.
  sudden_slowdown:
    title: Log the time of every step, to see when a job slows down
    sign: From some step on, every step takes longer than before.
    advice: >-
      Look at what the script changes at that point, such as the data, the frozen layers or the
      logging. If it changes nothing, ask the centre about the nodes and the file system at that time.
  gradual_slowdown:
    title: Do not let lists or graphs grow from step to step
    sign: Steps take a little longer with every hour of the job.
  stalls:
    title: Move uploads and other occasional work out of the loop
    sign: Most steps are quick, but a few take many times as long.
    advice: >-
      Look at what the script does only now and then, such as an upload, a metric or a new epoch,
      and move it to another thread or job. If there is nothing, ask the centre about the file system.
  growing_memory:
    title: Detach the results that you keep between steps
    sign: Memory grows steadily, and the job dies of it after some hours.
    change: total += loss.detach()
  slow_startup:
    title: Shorten the start of a job
    sign: Minutes pass between the start of the job and its first step.
  growing_startup:
    title: Do not let every rank read the same files at the start
    sign: The time to the first step grows with the number of nodes.
    advice: >-
      Import packages from a container or the node's own disk. Let one rank read the weights and the
      index, and broadcast them. If the ranks are slow to meet, ask the centre which network
      interface to name.
  recompilation:
    title: Keep torch.compile from compiling again and again
    sign: A compiled model has very slow steps long after the first, often when a shape changes.
    advice: >-
      Let shapes vary, or pad them to a few sizes, and pass numbers that change as tensors. With
      `TORCH_LOGS=recompiles`, torch prints what changed each time.
    change: model = torch.compile(model, dynamic=True)
  graph_breaks:
    title: Keep the compiled graph in one piece
    sign: >-
      Compiling gains little, and the model prints or tests a tensor's value in its forward pass.
  duplicate_data:
    title: Give each rank its own samples
    sign: An epoch has as many steps on eight GPUs as on one, and all ranks report the same loss.
    change: |-
      sampler = DistributedSampler(dataset)
      loader = DataLoader(dataset, batch_size, sampler=sampler)
      sampler.set_epoch(epoch)  # before each epoch
  slow_reads:
    title: Read training data from a few large files, or from the node's own disk
    sign: The loader is slow although its workers use little CPU time, as with many small files.
    change: >-
      tar -xf dataset.tar -C "$TMPDIR"  # on each node, if TMPDIR is its own disk
  network_fallback:
    title: Make sure that NCCL uses the fast network
    sign: >-
      A job is much slower on two nodes than on one, and NCCL's log names sockets as its network.
  idle_gpus:
    title: Start a rank for every GPU that you ask for
    sign: In `nvidia-smi`, some of the job's GPUs have no process.
  shared_gpus:
    title: Give each rank its own GPU
    sign: In `nvidia-smi`, several ranks appear on GPU 0.
    advice: Choose the rank's GPU before it makes any tensor there.
  throttling:
    title: Report a GPU that is held back by heat or power
    sign: One GPU runs at a lower clock than the others, and the whole job keeps its pace.
    change: *exclude
  far_cores:
    title: Run each rank on the cores beside its GPU
    sign: On a node with several sockets, some ranks launch and copy more slowly than others.
    advice: >-
      `nvidia-smi topo -m` lists the cores beside each GPU. Bind the ranks to those, so that launches
      and copies need not cross the link between the sockets.
    change: 'srun --cpu-bind=verbose,cores true  # prints the cores that each rank gets'
  slow_rank:
    title: Do not give one rank extra work in every step
    sign: One rank, often rank 0, logs or measures alone, and all others wait for it.
    advice: >-
      Share that work out, or do it less often. If all ranks do the same and one is still slower,
      tell the centre, since its GPU may be at fault.
    change: 'if rank == 0 and step % 100 == 0: print(step, loss.item())'
  slow_node:
    title: Report a node that is slower than the others
    sign: The same job is slow whenever it includes a certain node.
    advice: Tell the centre, so that the node is checked, and leave it out until then.
    change: *exclude
  uneven_steps:
    title: Give every rank the same amount of work in each step
    sign: >-
      Samples differ in size, so each step lasts as long as the rank with the largest batch needs.
    advice: >-
      Put samples of like length into one step, or fill each batch to a fixed number of tokens.
    change: ""
  uneven_work:
    title: Balance long and short sequences across replicas
    sign: Sequences differ much in length, and a different replica is last in every step.
    change: ""
  pipeline_imbalance:
    title: Give the stages of a pipeline equal work, not equal numbers of layers
    sign: One stage, usually the first or the last, is always busy while the others wait.
    advice: >-
      Move layers from the longest stage to the others. Count the embedding and the loss as layers:
      with a large vocabulary, the last stage's head takes as long as several.
    change: ""
  pipeline_bubble:
    title: Use several times as many micro-batches as stages
    sign: The stages of a pipeline stand idle at the start and the end of every step.
    advice: Cut the batch into more micro-batches, or use an interleaved schedule.
    change: schedule = Schedule1F1B(stage, n_microbatches=4 * stage.num_stages, loss_fn=loss_fn)
  slow_link:
    title: Report a node with a slow link
    sign: Collectives take far longer whenever the job includes a certain node.
    advice: Ask the centre to run nccl-tests on that node, and leave it out until then.
    change: *exclude
  network_below_rate:
    title: Send gradients over the fast interface
    sign: Traffic between nodes reaches only a small part of the network's rate.
    advice: >-
      Such a job is often on the management network. Load the centre's network plug-in, name the
      fast interface, and check with nccl-tests on the same nodes.
    change: >-
      export NCCL_SOCKET_IFNAME=ib,hsn  # how the names of InfiniBand and Slingshot begin
  sync_every_micro_step:
    title: Reduce gradients once for each update, not for each micro-batch
    sign: The script accumulates gradients under DistributedDataParallel without `no_sync()`.
    advice: Run all but the last micro-batch under `no_sync()`. The result is the same.
    change: |-
      with model.no_sync():
          for batch in micro_batches[:-1]:
              loss_of(batch).backward()
      loss_of(micro_batches[-1]).backward()
  exposed_communication:
    title: Compute more for each exchange of gradients, or send less
    sign: Steps get much longer on more nodes, though each GPU has the same batch.
    change: |-
      from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
      model.register_comm_hook(None, default_hooks.bf16_compress_hook)  # DDP
      # With Horovod, give DistributedOptimizer compression=hvd.Compression.fp16.
  buffer_broadcast:
    title: Do not broadcast buffers that need none
    sign: >-
      A model under DistributedDataParallel has large buffers, such as masks, or many BatchNorms.
  collectives_in_layer:
    title: Avoid layers that exchange data between ranks
    sign: The model uses SyncBatchNorm or a similar layer, and scales poorly.
    change: ""
  collectives_in_metric:
    title: Gather metrics once an epoch, not in every step
    sign: The script logs metrics that are synchronised across ranks in every step.
  collectives_in_loop:
    title: Keep your own collectives out of every step
    sign: The training loop itself calls `all_reduce`, `all_gather` or `broadcast`.
    advice: >-
      The framework's settings do not reach these. Call them less often, send less, or let them run
      beside the computing with `async_op=True`.
  barriers_in_loop:
    title: Leave barriers out of the training loop
    sign: The script calls `dist.barrier()` in every step.
    change: ""
  time_in_collectives:
    title: Profile every rank before you tune communication
    sign: A profile of one rank shows much time in collectives.
    advice: >-
      That time may be a slow transfer, or a wait for a late rank, and the remedies differ. Only a
      trace of every rank tells which.
  small_messages:
    title: Send fewer and larger messages
    sign: Each step has many collectives of under a megabyte.
    change: |-
      model = DistributedDataParallel(model, bucket_cap_mb=50)
      # With Horovod, raise HOROVOD_FUSION_THRESHOLD, which is in bytes.
  poor_overlap:
    title: Let gradients travel during the backward pass
    sign: The GPUs compute nothing for a while between the backward pass and the optimizer.
    change: model = DistributedDataParallel(model, bucket_cap_mb=25, find_unused_parameters=False)
  gloo_on_gpus:
    title: Use NCCL, not gloo, for tensors on GPUs
    sign: The script trains on GPUs and starts its process group with the backend gloo.
  nccl_leftovers:
    title: Remove NCCL's debugging variables from job scripts
    sign: A job script sets a variable that turns off one of NCCL's fast paths.
    advice: >-
      Such lines are often copied from a workaround. Remove them, unless the centre prescribes them.
    change: unset NCCL_P2P_DISABLE NCCL_IB_DISABLE NCCL_SHM_DISABLE
  tensor_across_nodes:
    title: Keep tensor parallelism within a node
    sign: The tensor-parallel degree exceeds the GPUs of a node, or its ranks are not neighbours.
    advice: >-
      Every layer waits for the collectives of its tensor-parallel group, so they need the links
      within a node. Let only sharding, replicas or a pipeline cross nodes.
    change: mesh = init_device_mesh("cuda", (nodes, gpus_per_node), mesh_dim_names=("dp", "tp"))
  exposed_gathers:
    title: Gather sharded parameters before they are needed
    sign: Under FSDP, the GPU waits before each layer.
    change: >-
      fully_shard(layer, reshard_after_forward=False)  # if memory allows
  sharded_too_wide:
    title: Shard a model over no more GPUs than its memory needs
    sign: A job under FSDP spans many nodes, and leaves much of each GPU's memory free.
    change: |-
      mesh = init_device_mesh("cuda", (nodes, gpus_per_node), mesh_dim_names=("replicate", "shard"))
      fully_shard(layer, mesh=mesh)
  model_traffic:
    title: Place the parts of a model that exchange the most on one node
    sign: A model is split across GPUs, and they spend much of each step waiting for one another.
  launch_bound:
    title: Give the GPU fewer and larger kernels
    sign: The GPU's use is low while one CPU core is fully busy, and a larger batch takes no longer.
    advice: >-
      The GPU finishes each kernel before Python has launched the next. Use a larger batch, or
      compile the model so that its launches are replayed as CUDA graphs.
    change: model = torch.compile(model, mode="reduce-overhead")
  small_operators:
    title: Work on whole batches, not on small tensors in a Python loop
    sign: A step calls thousands of operators, each on a few numbers.
  python_in_loop:
    title: Keep long stretches of Python out of each step
    sign: The loop logs, formats or prepares data in plain Python between two steps.
    advice: >-
      Do such work every hundredth step. If it prepares input, give it to a DataLoader's workers.
    change: &rarely 'if step % 100 == 0: log_metrics()'
  slow_host_operator:
    title: Keep heavy operators off the CPU
    sign: The GPU stands idle during one operator that works on the CPU, or on very many tensors.
    advice: Move its tensors to the GPU, give it fewer, or call it less often.
    change: ""
  blocked_in_loop:
    title: Do not wait for files or servers in the training loop
    sign: Neither the GPU nor the CPU is busy for a part of every step.
    advice: >-
      Look for reading files, logging over the network, a lock or a sleep. Do it less often or in
      another thread, and leave input to a DataLoader's workers.
    change: *rarely
  busy_thread:
    title: Run background work in a process, not in a thread
    sign: Training slows down once a thread for monitoring or preparing data is started.
    advice: >-
      Python runs one thread at a time, and the training must win its turn back after every
      operator. Move the other thread's work to a process, or let it sleep between its rounds.
    change: multiprocessing.Process(target=monitor, daemon=True).start()
  anomaly_detection:
    title: Turn off anomaly detection once you have finished debugging
    sign: The script calls `set_detect_anomaly(True)`, or gives Lightning `detect_anomaly=True`.
    advice: Anomaly detection records a stack for every operator and checks every gradient.
    change: torch.autograd.set_detect_anomaly(False)
  extra_work:
    title: Do work outside the model less often
    sign: >-
      Much of each step goes to neither the passes nor the optimizer, but to metrics or the like.
    advice: >-
      No change to the model reaches such work. Do it less often or on fewer tensors. If it prepares
      input, give it to a DataLoader's workers.
    change: *rarely
  costly_function:
    title: Compute once what stays the same in every step
    sign: The script builds a mask, a table or a similar tensor anew for each batch.
    advice: >-
      Keep the result, as a buffer of the model for example. If it does change, compute it less
      often, or replace its loops by a few operators on whole tensors.
  costly_backward:
    title: Do not pick a few rows from a large tensor that needs a dense gradient
    sign: The backward pass takes many times as long as the forward pass.
    change: >-
      embedding = nn.Embedding(rows, width, sparse=True)  # for SGD, Adagrad or SparseAdam
  recomputation:
    title: Use activation checkpointing only if memory is short
    sign: The model checkpoints its activations, and much of the GPU's memory stays free.
    advice: Checkpointing runs the forward pass twice. Turn it off, or keep it for fewer layers.
  extra_chains:
    title: Fuse or thin out the tensor work outside the model
    sign: The loop keeps a moving average of the weights, or computes norms or statistics of them.
    advice: >-
      Compiling the model does not reach such work. Do it less often or on fewer tensors, work in
      place, or compile that function.
  extra_copies:
    title: Do not copy the model's tensors in every step
    sign: The loop clones or concatenates weights, gradients or outputs.
    advice: Copy less often, or use views in place of `clone()`, `contiguous()` and `cat()`.
  host_sync:
    title: Do not read values from the GPU in every step
    sign: The loop calls `.item()` or `.cpu()`, prints a tensor, or tests one with `if`.
    change: |-
      total += loss.detach()
      if step % 100 == 0: print(total.item())
  pageable_copies:
    title: Copy batches to the GPU from pinned memory
    sign: The DataLoader has no `pin_memory`, and the GPU waits while each batch arrives.
    change: |-
      loader = DataLoader(dataset, batch_size, num_workers=4, pin_memory=True)
      batch = batch.to(device, non_blocking=True)
  exposed_copies:
    title: Copy to the GPU while it computes
    sign: The GPU computes nothing while large batches or offloaded weights cross from the host.
  layout_conversions:
    title: Keep convolutional models in the channels-last layout
    sign: A convolutional model runs in mixed precision, in PyTorch's default layout.
    advice: Otherwise every convolution converts its tensors to that layout and back.
    change: |-
      model = model.to(memory_format=torch.channels_last)
      images = images.to(memory_format=torch.channels_last)
  tensor_copies:
    title: Use views in place of copies
    sign: The model often calls `clone()`, `contiguous()`, `cat()` or `to()`.
  memory_nearly_full:
    title: Leave some of the GPU's memory free
    sign: The job's peak is above 90% of the GPU's memory.
  allocator_stalls:
    title: Let PyTorch keep the GPU memory that it has allocated
    sign: The loop calls `empty_cache()`, or the shapes of its tensors keep changing.
  out_of_memory:
    title: Use a smaller batch, and accumulate gradients, when memory runs out
    sign: A job ends with "CUDA out of memory", or Slurm ends it as OUT_OF_MEMORY.
    advice: >-
      Accumulating keeps the global batch the same. If it is the node's memory that runs out, ask
      for more with `--mem`, or use fewer loader workers.
    change: ""
  too_many_threads:
    title: Start no more threads than the rank has cores
    sign: Several ranks share a node, and each starts a thread for every core of it.
    change: export OMP_NUM_THREADS="${SLURM_CPUS_PER_TASK:-1}"
  shared_cores:
    title: Let Slurm give each rank cores of its own
    sign: In `top`, all ranks run on the same few cores while others are free.
    advice: Remove any binding from the script, such as `taskset`, and leave it to srun.
    change: &bound srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --cpu-bind=cores python train.py
  descheduled:
    title: Bind each rank to cores that nothing else uses
    sign: Steps vary much in length, and the node runs more busy processes than it has cores.
    advice: >-
      Another rank, loader workers or another job can take a rank's core, and then all ranks wait.
    change: *bound
  no_tensor_cores:
    title: Train in mixed precision, not in FP32
    sign: The script does not use autocast, so the GPU's matrix units stay unused.
    advice: >-
      Run the forward pass and the loss under autocast. That changes the numerics, so check
      convergence. On a GPU without bfloat16, such as the V100, use float16 with a GradScaler.
    change: &autocast |-
      with torch.autocast("cuda", torch.bfloat16):
          loss = loss_fn(model(inputs), targets)
  no_mixed_precision:
    title: Go on from TF32 to bfloat16
    sign: The script allows TF32 but does not use autocast. TF32 has half the rate of bfloat16.
    change: *autocast
  outside_autocast:
    title: Put all matrix work under autocast
    sign: The script uses mixed precision, but a head or a loss runs outside it or after `.float()`.
    advice: That may be needed for stability, so check convergence after the change.
    change: *autocast
  double_precision:
    title: Do not train in double precision by accident
    sign: The model or its input has the type float64.
    advice: >-
      Training rarely needs float64, which often comes in unasked with NumPy's arrays. Check that
      the results hold in single precision.
    change: model, batch = model.float(), batch.float()
  unfused_chains:
    title: Compile the model, to fuse its small operators
    sign: The model has its own normalisations, activations or other element-wise formulas.
    advice: >-
      Each small operator reads and writes its whole tensor, and one fused kernel does so once.
      Compiling makes the first steps slow, so it pays in long jobs.
  unfused_optimizer:
    title: Use the fused form of the optimizer
    sign: The model has many parameters for the work of a step, and the update takes long.
    advice: It passes over the weights once, not many times. The gain varies, and can be nil.
    change: >-
      optimizer = torch.optim.AdamW(model.parameters(), fused=True)  # Adam and SGD likewise
  underfilled_waves:
    title: Choose sizes that fill the whole GPU
    sign: A slightly smaller batch or width is much faster, or a larger one is no slower.
    advice: >-
      A GPU works through a kernel in waves of blocks, and a last wave that is nearly empty takes as
      long as a full one. Time a few batch sizes near yours.
    change: ""
  delegate_fallback:
    title: On a small device, use only operators that its delegate supports
    sign: LiteRT's benchmark says that the model is only partially executed by the delegate.
    advice: >-
      Every other operator runs on the CPU, and one in the middle of the model makes the delegate
      stop and start again. Replace such operators, or move them out of the model.
  misaligned_gemm:
    title: Make matrix dimensions multiples of 64
    sign: The vocabulary, a width or the batch is an odd number, such as 50,257.
    advice: Tensor Cores are much slower on such sizes. Pad to a multiple of 8 at least.
  poor_scaling:
    title: Ask for no more GPUs than the job can use well
    sign: Twice the GPUs make the job far less than twice as fast.
    advice: >-
      Time a short run at two or three sizes. Take the largest that keeps 80% of the efficiency of
      the smallest, or give each GPU more work. `rankscope forecast` finds the size for a deadline
      or a budget.
    change: ""
