# The causes of waste that the accounting shows, for the pages of staff and for the guide.
#
# `name` heads a column, and `noun` stands in a sentence.
# `meaning` explains the hours to staff. `message` tells a user what happened: its names in braces
# are filled in. `title`, `advice`, `change` and `source` make a guideline, and `advice` also ends
# the message.

failed:
  name: Failed
  noun: failed jobs
  meaning: All hours of jobs that ended with an error.
  message: "{jobs} ended with an error, after using {hours}. {which}"
  title: Try a job small before you run it large
  advice: >-
    Run a few steps, a validation and a checkpoint on one node before a long run. Have srun end the
    job when one rank fails, so that the others do not wait until the time limit.
  change: srun --kill-on-bad-exit=1 python train.py
  source: https://slurm.schedmd.com/srun.html
out_of_memory:
  name: Out of memory
  noun: jobs that ran out of memory
  meaning: >-
    All hours of jobs that Slurm ended for using more of the node's memory than they had asked for.
    A job that fills a GPU's memory counts as failed.
  message: "{jobs} ran out of the node's memory, after using {hours}. {which}"
  title: Ask for the memory that the job needs
  advice: >-
    Ask for more with --mem, or use fewer loader workers, since each may hold its own copy of the
    data. If the job dies only after hours, look for something that grows with every step.
  change: sacct --starttime=now-7days --format=JobID,State,ReqMem,MaxRSS
  source: https://slurm.schedmd.com/sacct.html
node_failure:
  name: Node failed
  noun: failed nodes
  meaning: All hours of jobs that lost a node. These are the centre's to look into, not the user's.
  message: "{jobs} lost a node, after using {hours}. {which} That was no fault of yours."
  title: Let a job survive the loss of a node
  advice: A job that saves checkpoints and can be requeued goes on by itself, on other nodes.
  change: "#SBATCH --requeue --open-mode=append"
  source: &sbatch https://slurm.schedmd.com/sbatch.html
idle_gpus:
  name: Idle GPUs
  noun: idle GPUs
  meaning: >-
    The idle part of jobs that kept their GPUs busy for {idle_below} of the time or less. Not all of
    it can be won back.
  message: "{jobs} left the GPUs idle much of the time: about {hours} of the {held} held. {which}"
  title: Keep every GPU that you ask for busy
  advice: >-
    Check that the job starts a process for each GPU, and prepare data in a job without GPUs. If the
    GPUs still wait, a profile with rankscope shows what for.
  change: nvidia-smi --query-gpu=index,utilization.gpu --format=csv --loop=30 > gpus.csv &
  source: &jobstats https://github.com/PrincetonUniversity/jobstats
idle_cores:
  name: Idle cores
  noun: idle cores
  meaning: >-
    The idle part of jobs without GPUs that used {idle_below} of their cores' time or less. A job
    may need the memory that comes with those cores. A use of 45 to 50% does not count, since a job
    with one thread on each two-threaded core reads so.
  message: "{jobs} left the cores idle much of the time: about {hours} of the {held} held. {which}"
  title: Ask only for the cores that the program can use
  advice: >-
    A program uses more than one core only if it starts threads or processes for them. Tell it how
    many it has, or ask for fewer cores, and for memory with --mem.
  change: export OMP_NUM_THREADS="${SLURM_CPUS_PER_TASK:-1}"
  source: *jobstats
findings:
  name: Found by profiles
  noun: what profiles found
  meaning: >-
    What the largest finding of each profiled job is predicted to save, unless its trials speak
    against it. Its other findings are left out here, since they may be about the same time.
  message: "{jobs} could save about {hours} of the {held} held, to judge by your profiles. {which}"
  advice: The command rankscope verify measures the gain before you change anything.
timed_out:
  name: Timed out
  noun: time-outs
  meaning: >-
    All hours of jobs that met their time limit. A job that goes on from a checkpoint loses only the
    time since then, and the accounting cannot tell which did. Ask before you count them as lost.
  message: "{jobs} met the time limit, after using {hours}. {which} {unless}"
  title: Save a checkpoint before the time limit
  advice: >-
    Work since the last checkpoint is lost at the limit. Ask for enough time, save at regular
    intervals, and have Slurm send a signal before the end, on which the script saves once more.
    A script without a handler for that signal is ended by it.
  change: "#SBATCH --signal=USR1@300  # reaches srun's tasks five minutes before the limit"
  source: *sbatch
preempted:
  name: Pre-empted
  noun: pre-emption
  meaning: >-
    All hours of attempts that gave way to another job or were requeued. One that goes on from a
    checkpoint loses only the time since then.
  message: "{jobs} had to stop for pre-emption or requeueing, after using {hours}. {which} {unless}"
  title: Make jobs that can be pre-empted go on from a checkpoint
  advice: >-
    A requeued job starts its script from the top. Have it load its latest checkpoint, or use a
    partition in which jobs are not pre-empted.
  change: "#SBATCH --requeue --open-mode=append"
  source: https://slurm.schedmd.com/preempt.html
