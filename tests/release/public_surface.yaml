# Released, so never removed or renamed. See test_public_surface.py.
commands:
  rankscope: [--version, --install-completion, --show-completion]
  demo: [--out=VALUE, --site=VALUE]
  init: [argument 1]
  run: [argument 1..., --ranks=VALUE, --nodes=VALUE, --ranks-per-node=VALUE, --profiler=VALUE,
    --profiled-ranks=VALUE, --profiler-options=VALUE, --repeats=VALUE, --launcher=VALUE, --finish,
    --writable=VALUE, --probe, --out=VALUE, --site=VALUE, --account=VALUE, --partition=VALUE,
    --time=VALUE, --gpus-per-node=VALUE, --cpus-per-task=VALUE, --sbatch=VALUE, --budget=VALUE,
    --dry-run, --detach]
  record: [argument 1..., --out=VALUE, --profiler=VALUE, --profiled-ranks=VALUE, --profiler-options=VALUE,
    --config=VALUE, --max-traced-ranks=VALUE]
  status: [argument 1, --once, --format=text, --format=json]
  cancel: [argument 1]
  resume: [argument 1, --detach, --account=VALUE, --partition=VALUE, --time=VALUE, --sbatch=VALUE,
    --budget=VALUE, --follow-up]
  inspect: [argument 1, --format=text, --format=json]
  snapshot: [argument 1]
  merge: [argument 1..., --out=VALUE, --workers=VALUE, --scheduler=VALUE, --slurm-jobs=VALUE,
    --sbatch=VALUE]
  report: [argument 1..., --out=VALUE, --ranks=VALUE, --nodes=VALUE, --ranks-per-node=VALUE,
    --batch=VALUE, --min-efficiency=VALUE, --deadline=VALUE, --budget=VALUE, --samples=VALUE,
    --tokens=VALUE, --steps=VALUE, --site=VALUE, --details, --workers=VALUE, --scheduler=VALUE,
    --slurm-jobs=VALUE, --sbatch=VALUE]
  table: [argument 1, argument 2..., --format=text, --format=csv, --format=json, --site=VALUE,
    --workers=VALUE, --scheduler=VALUE, --slurm-jobs=VALUE, --sbatch=VALUE]
  export: [argument 1..., --out=VALUE, --run=VALUE, --ranks=VALUE, --steps=VALUE, --workers=VALUE]
  forecast: [argument 1..., --ranks=VALUE, --nodes=VALUE, --ranks-per-node=VALUE, --batch=VALUE,
    --min-efficiency=VALUE, --deadline=VALUE, --budget=VALUE, --samples=VALUE, --tokens=VALUE,
    --steps=VALUE, --site=VALUE, --format=text, --format=csv, --format=json, --workers=VALUE]
  replay: [argument 1..., --links=VALUE, --family=VALUE, --kernels=VALUE, --format=text, --format=csv,
    --format=json, --workers=VALUE, --scheduler=VALUE, --slurm-jobs=VALUE, --sbatch=VALUE]
  compare: [argument 1, argument 2, --threshold=VALUE, --format=text, --format=csv, --format=json,
    --workers=VALUE]
  verify: [argument 1, --dry-run, --budget=VALUE, --detach, --repeats=VALUE, --numerics, --try=VALUE,
    --env=VALUE, --only=VALUE, --run=VALUE, --account=VALUE, --partition=VALUE, --time=VALUE,
    --sbatch=VALUE, --inside]
  fuse: [argument 1..., --search, --top=VALUE, --device=cpu, --device=cuda, --max-gb=VALUE,
    --out=VALUE, --format=text, --format=csv, --format=json, --workers=VALUE]
  share: [argument 1..., --out=VALUE, --workers=VALUE]
  allocation: [argument 1..., --sacct=VALUE, --account=VALUE, --since=VALUE, --until=VALUE,
    --out=VALUE, --format=text, --format=csv, --format=json, --by=account, --by=user, --by=job,
    --by=cause, --grants=VALUE, --extend=same-name, --extend=same-size, --anonymize, --readable-by=owner,
    --readable-by=group, --readable-by=all, --cluster=VALUE, --columns=VALUE, --site=VALUE,
    --workers=VALUE]
  guidelines: [argument 1..., --out=VALUE, --sacct=VALUE, --since=VALUE, --until=VALUE, --extend=same-name,
    --extend=same-size, --readable-by=owner, --readable-by=group, --readable-by=all, --cluster=VALUE,
    --columns=VALUE, --site=VALUE, --workers=VALUE]
  doctor: []
tables:
  findings: [run, cause, rank, ranks, hosts, saving_share, evidence, advice, change, title,
    basis, rule, source, saving_low, saving_high, where]
  checks: [run, cause, status, reason, remedy]
  runs: [run, config, profiler, repeat, state, reason, job_id, step_source, overhead_share,
    ranks, nodes, step_us, profiled_step_us, steady, cause, cluster, command, version, commit]
  coverage: [run, traced_ranks, profiled_steps, lost_kernel_share, unexplained_share]
  stacks: [run, culprit, role, ranks, hosts, where, collective, sign, stack]
  ranks: [run, rank, host, world_size, clock_offset_us, clock_error_us, clock_drift_ppm, device_name,
    events]
  scaling: [run, config, mode, ranks, nodes, step_us, low_us, high_us, samples_per_s, speedup,
    efficiency, samples_per_step, repeats, steps, basis, ranks_per_sample, note, tokens_per_step,
    tokens_per_s, tokens_per_s_per_gpu, gpu_joules_per_step, efficiency_low, efficiency_high,
    node_efficiency]
  losses: [run, config, mode, ranks, nodes, part, lost_us, low_us, high_us, share, total_lost_us,
    ideal_us, step_us]
  efficiencies: [run, config, ranks, ranks_traced, parallel, load_balance, communication,
    orchestration, serialisation, transfer, computation_scaling, global]
  forecast: [run, config, ranks, nodes, step_us, low_us, high_us, efficiency, speedup, samples_per_s,
    cost_ratio, hours, node_hours, gpu_hours, charge, check_error, basis, recommended, note,
    samples_per_step, hours_cover, efficiency_low, efficiency_high, node_efficiency]
  job_time: [run, part, time_us, share, each_us, period]
  snapshots: [run, step, scope, name, before_us, after_us, change_us, noise_us, change_share,
    beyond_noise, verdict]
  mean_step: [run, basis, step_us, low_us, high_us, compute_us, wait_us, transfer_us, copy_us,
    input_us, host_us]
  steps: [run, rank, step, step_us, compute_us, wait_us, transfer_us, copy_us, input_us, host_us]
  pauses: [run, rank, steps, step_us, input_us, loader_start_us, gc_us, checkpoint_us, cpu_us,
    process_cpu_us, queued_us, workers_us, workers_cpu_us]
  stragglers: [run, scope, pattern, rank, ranks, hosts, cause, name, late_steps, steps, excess_us,
    cost_us, cost_share, last_share, evidence]
  critical_path: [run, rank, part, name, path_us, share]
  what_if: [run, change, family, factor, step_us, speedup, saving_share, upper_bound, measured_us,
    error_share, basis, note]
  trials: [run, cause, trial, change, predicted_speedup, measured_speedup, speedup_low, speedup_high,
    verdict, changes_numerics, keep, rule, basis, compared, baseline_step_us, trial_step_us,
    repeats, note]
  groups: [run, group, role, members, size, nodes, collectives, bytes, exposed_us, exposed_share,
    basis]
  collectives: [run, step, group, seq, op, bytes, group_size, last_rank, wait_us, transfer_us,
    busbw_gb_s, lead_us, ranks_found, match, nodes, issuer]
  bandwidth: [run, source, op, group_size, nodes, bytes, calls, wait_us, transfer_us, busbw_gb_s,
    share_of_link]
  links: [run, source, group, op, scope, group_size, nodes, smallest_bytes, largest_bytes,
    latency_us, bandwidth_gb_s, share_of_link, error_share, complete]
  node_links: [run, sender, receiver, gb_s, share_of_link]
  overlap: [run, comm_us, exposed_us, overlap_share, buckets_per_step, bytes_per_step, smallest_bucket_bytes,
    median_bucket_bytes, largest_bucket_bytes]
  horovod: [run, phase, calls, tensors, total_us]
  device_time: [run, rank, device, span_us, compute_us, comm_us, exposed_comm_us, exposed_memory_us,
    idle_us]
  kernels: [run, name, kind, calls, total_us, mean_us, max_us, share, family, library, tensor_cores,
    compute_share]
  kernel_origins: [run, name, place, module, op, shapes]
  families: [run, family, name, op, phase, library, tensor_cores, calls, total_us, share,
    modelled_us, ranks]
  roofline: [run, op, shapes, calls, total_us, flops, bytes, bound, share_of_bound, bound_us,
    headroom_us, family, phase, precision, tensor_cores, least_flops, flops_per_byte, tflop_s,
    gb_s, peak_tflop_s, peak_gb_s, ranks, note]
  utilisation: [run, device, mfu, flops_per_step, recomputed_share, step_us, step_basis, tflop_s,
    peak_tflop_s, peak_gb_s, compute_us, linked_share, modelled_share, family_share, matrix_share,
    tensor_core_share, tensor_core_unknown_share, ranks, peak_source, reason]
  launches: [run, name, op, shapes, phase, calls, total_us, problem, at_stake_us, suggestion,
    grid, block, registers, shared_bytes, resident_blocks, blocks_per_sm, occupancy, most_occupancy,
    limiter, waves, last_wave_share, wave_efficiency, waves_us, occupancy_us, alignment_us,
    misaligned, batch, smaller_batch, larger_batch, ranks]
  idle: [run, rank, device, cause, idle_us, share, span_share, call, operator, module, place,
    calls, blocked_us, thread, state, os_call, holder]
  thread_states: [run, rank, thread, name, is_main, running_us, waiting_us, blocked_us, waiting_share,
    core, holder, holder_us, own_threads_us, estimated_us, hides_waits]
  system_calls: [run, rank, call, calls, threads, total_us, main_us, longest_us, bytes]
  fusion: [run, chain, kind, pattern, phase, calls, total_us, time_share, saving_us, saving_share,
    most_saving_us, bytes, bytes_removed, launches, launches_removed, host_saving_us, ranks,
    variants, evidence, module, ops, shapes, place]
  memory: [run, rank, device, peak_bytes, earlier_bytes, reserved_bytes, capacity_bytes, peak_share,
    peak_at_us, step, basis]
  memory_timeline: [run, rank, device, time_us, allocated_bytes]
  memory_holders: [run, rank, device, origin, phase, operator, blocks, bytes, share]
  inference: [run, config, sweep, ranks, batch, steps, mean_us, low_us, high_us, p50_us, p90_us,
    p95_us, p99_us, max_us, samples_per_s, limit_us, judged_by, within_limit, best, basis]
  operator_latency: [run, config, batch, rank, op, measured_on, calls_per_step, step_us, max_step_us,
    sample_us, share, delegate, fell_back]
  fallbacks: [run, delegate, op, node, calls_per_step, step_us, share, splits, reason]
  drilldown: [run, profiler, node, parent, depth, level, name, calls, host_us, host_self_us,
    device_us, device_self_us, os_us, backward_host_us, backward_device_us, max_host_us, max_rank,
    cprofile_us, nsys_host_us, nsys_device_us, nsys_os_us, ranks, steps, cut]
  hotspots: [run, rank, profiler, function, self_cost, unit, calls, inclusive_cost, share,
    min_cost, median_cost, max_cost, max_rank, stands_out, module, file, line, scope]
  profilers: [run, config, ranks, nodes, profiler, slowdown, slowdown_low, slowdown_high,
    overhead_share, time_us, baseline_us, basis, output_bytes, profiled_ranks, repeats, layers,
    reason]
  setup: [run, rank, host, cores, core_count, threads, loader_workers, pin_memory, persistent_workers,
    bucket_bytes, find_unused_parameters]
  environment: [run, variable, value]
  notes: [run, rank, file, level, code, count, message]
allocation:
  --by=account: [account, jobs, attempts, node_hours, cpu_hours, gpu_hours, charge, cpu_efficiency,
    memory_efficiency, time_efficiency, failed_node_hours, failed_cpu_hours, failed_gpu_hours,
    failed_charge, timeout_node_hours, timeout_cpu_hours, timeout_gpu_hours, timeout_charge,
    median_wait_hours, p90_wait_hours, profiled_node_hours, profiled_cpu_hours, profiled_gpu_hours,
    profiled_charge, profiled_share, grant, grant_unit, grant_used, grant_share, grant_status,
    grant_runs_out, grant_unknown_days, gpu_utilisation]
  --by=user: [account, user, jobs, attempts, node_hours, cpu_hours, gpu_hours, charge, cpu_efficiency,
    memory_efficiency, time_efficiency, failed_node_hours, failed_cpu_hours, failed_gpu_hours,
    failed_charge, timeout_node_hours, timeout_cpu_hours, timeout_gpu_hours, timeout_charge,
    median_wait_hours, p90_wait_hours, gpu_utilisation]
  --by=job: [account, user, cluster, job_id, name, partition, qos, state, submit, start, end,
    nodes, cpus, gpus, period_share, node_hours, cpu_hours, gpu_hours, charge, cpu_efficiency,
    memory_efficiency, time_efficiency, wait_hours, gpu_utilisation, gpu_utilisation_source]
files:
  campaign: [account, partition, qos, constraint, time, gpus_per_node, cpus_per_task, memory,
    sbatch, srun, cpu_bind, mpi, modules, prologue, env, container, container.kind, container.image,
    container.mounts, container.options, max_queued, follow_up, follow_up.time, follow_up.cpus,
    follow_up.sbatch, name, command, workdir, matrix, matrix.ranks, matrix.nodes, ranks_per_node,
    profilers, profiled_ranks, profiler_options, native, repeats, window, window.warmup, window.timed,
    window.profiled, window.stop, window.overtime_s, window.step_source, window.record_shapes,
    window.modules, window.with_stack, window.profile_memory, window.horovod_timeline, batch_size,
    scaling, launcher, site, budget, budget.node_hours, budget.gpu_hours, pilot, parallel,
    retries, hang_after, max_traced_ranks, probe, latency_limit_ms, trackers, writable]
  site: [account, partition, qos, constraint, time, gpus_per_node, cpus_per_task, memory,
    sbatch, srun, cpu_bind, mpi, modules, prologue, env, container, container.kind, container.image,
    container.mounts, container.options, max_queued, follow_up, follow_up.time, follow_up.cpus,
    follow_up.sbatch, name, extends, scheduler, source, untested, needs_account, cpus_per_node,
    container_gpu_options, staging_dir, link_gb_s, network_cards, nccl_tests, default_env,
    peaks, peaks.fp64_tflop_s, peaks.fp32_tflop_s, peaks.tf32_tflop_s, peaks.fp16_tflop_s,
    peaks.bf16_tflop_s, peaks.fp8_tflop_s, peaks.memory_gb_s, charge_per_node_hour, charge_unit,
    idle_below, advice, advice.least_saving, advice.rules, advice.rules.enabled, advice.rules.least_saving,
    advice.rules.thresholds, advice.rules.title, advice.rules.advice, advice.rules.change,
    advice.rules.source, advice.rules.cause, advice.rules.table, advice.rules.when, advice.rules.saving,
    advice.rules.evidence, advice.rules.env]
findings:
  causes: [checkpoint_io, communication, cpu_placement, delegate_fallback, duplicate_data,
    evaluation, extra_work, file_system, fusion, garbage_collection, hang, host_overhead,
    host_sync, input_pipeline, kernel_shape, memory_copy, memory_pressure, network_fallback,
    pipeline_bubble, pipeline_imbalance, poor_scaling, precision, recompilation, redundant_allreduce,
    slow_link, slowdown, startup, straggler, throttling, uneven_work, unused_gpus]
api:
  rankscope: [Profile, RankscopeError, open]
  rankscope.open: [1 source, 2 *more, keyword workers=None, keyword scheduler=None, keyword
      site=None]
  rankscope.Profile.table: [1 self, 2 name]
