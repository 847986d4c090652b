"""What a plan keeps of a batch script, besides the resources that the script asks for."""

from rankscope._pipeline.campaign.values import SettingsModel


class JobScript(SettingsModel):
    variables: dict[str, str]
    """Those of Slurm's that tell the script about its own job, such as SLURM_JOB_NAME."""
    task_per_rank: bool
    """The script expects one task for each rank. Otherwise it expects one for each node."""
    sets_rank: bool
    """The tasks of its srun are the ranks, and get RANK and its kin."""
    uses_mpi: bool
    """Its Python program joins MPI."""
    fixes_ranks_per_node: bool
    """It holds that number as digits, so this machine has to act as several nodes."""
