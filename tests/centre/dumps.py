"""Accounting and summaries, written by hand."""

import json
from datetime import datetime, timedelta

from typer.testing import CliRunner

from rankscope._analysis.centre import summary
from rankscope._cli.main import app

COLUMNS = [
    "JobID", "JobIDRaw", "JobName", "User", "Account", "Partition", "State", "ExitCode", "Submit",
    "Start", "End", "Elapsed", "Timelimit", "NNodes", "NTasks", "AllocCPUS", "TotalCPU", "MaxRSS",
    "ReqMem", "AllocTRES", "Comment",
]  # fmt: skip
MARCH = datetime(2026, 3, 1)


def at(hours):
    return (MARCH + timedelta(hours=hours)).isoformat()


def clock(hours):
    days, seconds = divmod(round(hours * 3600), 86400)
    return (
        f"{days}-" * bool(days) + f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    )


def job(id, start=0, hours=1, nodes=1, cpus=4, gpus=0, wait=0, **more):
    """`start` is in hours since 1 March 2026."""
    gres = f"gres/gpu:a100={gpus},gres/gpu={gpus}," if gpus else ""
    row = {"JobID": id, "JobIDRaw": id, "JobName": "train", "User": "ada", "Account": "physics"}
    row |= {"Partition": "main", "State": "COMPLETED", "ExitCode": "0:0", "Timelimit": "UNLIMITED"}
    row |= {"Submit": at(start - wait), "Start": at(start), "End": at(start + hours)}
    row |= {"Elapsed": clock(hours), "NNodes": nodes, "AllocCPUS": cpus, "TotalCPU": "00:00:00"}
    row["AllocTRES"] = f"billing={cpus + 10 * gpus},cpu={cpus},{gres}mem=8G,node={nodes}"
    return row | more


def step(of, name, **more):
    ids = {key: f"{of[key]}.{name}" for key in ("JobID", "JobIDRaw")}
    return of | ids | {"JobName": "python", "User": "", "Partition": "", "Timelimit": ""} | more


def cells(rows, columns=COLUMNS):
    return [list(columns), *([str(row.get(name, "")) for name in columns] for row in rows)]


def text(rows, columns=COLUMNS, delimiter="|", end=""):
    return "".join(delimiter.join(row) + end + "\n" for row in cells(rows, columns))


def write(folder, rows, columns=COLUMNS, name="dump.txt"):
    (folder / name).write_text(text(rows, columns))
    return folder / name


def run(*arguments):
    """The command, in this process. Its errors are raised."""
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    return done


def table(*arguments):
    return json.loads(run("allocation", *arguments, "--format=json").stdout)


def report(folder):
    return json.loads((folder / "report.json").read_text())


def size(job_id, findings=(), ranks=4, wall_s=3600, cluster="alpha", trials=(), run=(), **more):
    """`findings` are (cause, rule, saving), `trials` (cause, trial, verdict, speed-up[, rule])."""
    own = {"id": f"{cluster}-{job_id}-{ranks}-{wall_s}", "cluster": cluster, "job_id": str(job_id)}
    return summary.SharedSize(
        ranks=ranks,
        runs=[summary.SharedRun(wall_s=wall_s, **own, **dict(run))],
        findings=findings
        and [
            summary.SharedFinding(cause=c, rule=r, saving_share=s, basis="replay")
            for c, r, s in findings
        ],
        trials=[_trial(*trial) for trial in trials],
        **{"nodes": 1} | more,
    )


def _trial(cause, name, verdict, speedup, rule=None):
    ratio = speedup and summary.Ratio(speedup)
    return summary.SharedTrial(cause=cause, rule=rule, trial=name, verdict=verdict, speedup=ratio)


def shared(path, *sizes, hardware="NVIDIA A100", **more):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(summary.encoded([summary.Study(sizes=list(sizes), hardware=hardware, **more)]))
    return path
