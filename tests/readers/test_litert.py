"""LiteRT's profiles add up, and tell which operators fell back.

The samples are one recording of ten runs under LiteRT 2.4, of a model with a loop. summary.txt is
its own printout. Its events were also put through TensorFlow's printer, as text and CSV, and into
LiteRT's protocol buffer; only their initialisation is made up.
"""

import csv
import io
import random

import pytest

import rankscope
from rankscope._app.report import publish
from rankscope._pipeline.readers import registry
from rankscope._pipeline.readers.stream import Unreadable
from tests.profiles import SAMPLES, written

RECORDED = SAMPLES / "litert"
# Summed from the recording's single events, in microseconds for a run.
EVENTS_US = {
    "Convolution (NHWC, F32) IGEMM": 379.8,
    "CUMSUM": 313.8,
    "LOCAL_RESPONSE_NORMALIZATION": 235.4,
    "Fully Connected (NC, F32) GEMM": 181.1,
    "ARG_MAX": 9.7,
    "Sine (NC)": 8.0,
    "ADD": 1.2,
    "LESS": 1.0,
}
TOTAL_US = 1486.2
"""The tool's `avg=` for the primary graph."""
HEADINGS = "[node type] [start] [first] [avg ms] [%] [cdf%] [mem KB] [times called] [Name]"
REGULAR = "Operator-wise Profiling Info for Regular Benchmark Runs:\n"
GPU_LOG = """\
STARTING!
INFO: Created TensorFlow Lite delegate for GPU.
ERROR: Following operations are not supported by GPU delegate:
GATHER: Operation is not supported.
40 operations will run on the GPU, and the remaining 2 operations will run on the CPU.
INFO: Created TensorFlow Lite XNNPACK delegate for CPU.
INFO: count=2 first=90000 curr=11000 min=11000 max=90000 avg=50500 std=39500
INFO: count=50 first=9900 min=9000 max=12000 avg=10100 std=9 p5=9500 median=10050 p95=11000
INFO: Inference timings in us: Init: 800000, First inference: 90000, Inference (avg): 10100
"""


def table(*nodes, runs=50):
    """Each node is a type, a name, its microseconds in a run, and its calls in a run."""
    total_us = sum(time_us for _, _, time_us, _ in nodes if time_us > 0)
    lines = [
        "=" * 30 + " Run Order " + "=" * 30,
        "\t".join(HEADINGS.split("] ")).replace("\t", "]\t"),
    ]
    for op, name, time_us, calls in nodes:
        mean, share = f"{time_us / calls / 1000:.3f}", f"{100 * time_us / total_us:.3f}%"
        cells = [op.rjust(24), "0.000", mean, mean, share, share, "0.000", str(int(calls)), name]
        lines.append("\t" + "\t".join(cells))
    timings = f"count={runs} first=1 curr=1 min=1 max={2 * total_us:g} avg={total_us:g} std=1"
    return "\n".join([*lines, "", f"Timings (microseconds): {timings}", ""])


ON_A_GPU = table(
    ("TfLiteGpuDelegateV2", "[a]:50", 4000, 1),
    ("GATHER", "[lookup]:7", 2500, 1),
    ("TfLiteGpuDelegateV2", "[b]:51", 3000, 1),
    ("Softmax (NC, F32)", "Delegate/Softmax (NC, F32):0", 500, 1),
)


def model_of(tmp_path, text):
    [header] = registry.read(written(tmp_path / "log", text))
    return header.stated.model


def times_us(model):
    return {(node.op, node.delegate): round(node.time_us) for node in model.nodes}


@pytest.mark.parametrize("name", ["summary.txt", "profile.txt", "profile.csv", "profile.pb"])
def test_a_recordings_operators_have_their_events_times_and_add_up_to_its_total(name):
    profile = rankscope.open(RECORDED / name, workers=1)
    operators = profile.table("operator_latency").set_index("op")
    assert operators["step_us"][list(EVENTS_US)].to_dict() == pytest.approx(EVENTS_US, abs=0.02)
    assert operators["step_us"].sum() == pytest.approx(TOTAL_US, abs=0.05)
    # One call before the loop, and four in it.
    assert operators["calls_per_step"]["CUMSUM"] == 5
    [row] = profile.table("inference").to_dict("records")
    assert (row["steps"], row["mean_us"]) == (10, pytest.approx(TOTAL_US, abs=0.05))
    fallen = profile.table("fallbacks")
    assert set(fallen["op"]) == {op for op in EVENTS_US if op.isupper()}
    assert fallen["step_us"].sum() == pytest.approx(561.1, abs=0.05)


def test_the_report_names_what_fell_back_from_a_gpu_and_what_it_costs(tmp_path):
    log = written(tmp_path / "pixel.txt", GPU_LOG + REGULAR + ON_A_GPU)
    profile = rankscope.open(log, workers=1)
    assert profile.table("fallbacks")[["op", "step_us", "splits", "reason"]].values.tolist() == [
        ["GATHER", 2500, True, "Operation is not supported."],
        ["Softmax (NC, F32)", 500, False, None],
    ]
    places = profile.table("operator_latency")[["op", "measured_on", "calls_per_step"]]
    assert places.values.tolist()[:2] == [["TfLiteGpuDelegateV2", "gpu", 2], ["GATHER", "cpu", 1]]
    latency = profile.table("inference")[["steps", "mean_us", "p50_us", "p95_us", "max_us"]]
    assert latency.values.tolist() == [[50, 10100, 10050, 11000, 12000]]
    [finding] = profile.table("findings").to_dict("records")
    assert (finding["rule"], finding["where"]) == ("delegate_fallback", "GATHER, at [lookup]:7")
    assert finding["saving_high"] == pytest.approx(3000 / 10100)
    assert "unchecked" not in set(profile.table("checks")["status"])
    publish([log], tmp_path / "report")
    page = (tmp_path / "report" / "index.html").read_text()
    assert "fell back from the GPU delegate to the CPU, for 3 ms or 30%" in page


@pytest.mark.parametrize(
    "prefix",
    [
        "05-31 10:38:42.582 22206 22206 I tflite  : ",
        "I/tflite  (22206): ",
        "2024-05-31 10:38:42.582 22206-22206/org.example I/tflite: ",
        "2024-05-31 10:38:42.582 22206-22206 tflite     org.example      I  ",
        "3: ",
    ],
)
def test_a_log_reads_the_same_from_logcat_among_other_lines(prefix, tmp_path):
    plain = GPU_LOG + REGULAR + ON_A_GPU
    noise = "05-31 10:38:42.583  1200  1200 D battery: level 50% 3%\r\n"
    lines = "".join(f"{prefix}{line}\r\n{noise}" for line in plain.splitlines())
    assert model_of(tmp_path, noise * 2000 + lines) == model_of(tmp_path, plain)


@pytest.mark.parametrize(("delimiter", "mark"), [(",", "."), (";", ",")])
def test_the_csv_survives_a_spreadsheet(delimiter, mark, tmp_path):
    def saved(cell):
        is_percentage = cell.endswith("%") and cell[0].isdigit()
        cell = f"{float(cell[:-1]):.2f}%" if is_percentage else cell
        return cell.replace(".", mark) if cell[:1].isdigit() else cell

    text = io.StringIO()
    for line in (RECORDED / "profile.csv").read_text().splitlines():
        cells = [saved(cell.strip()) for cell in line.split(",")]
        csv.writer(text, delimiter=delimiter).writerow(cells + [""] * (10 - len(cells)))
    nodes = model_of(tmp_path, "\ufeff" + text.getvalue()).nodes
    found = {op: sum(node.time_us for node in nodes if node.op == op) for op in EVENTS_US}
    assert found == pytest.approx(EVENTS_US, abs=0.3)


def test_a_delegates_inner_operators_count_once(tmp_path):
    outer = table(("TfLiteXNNPackDelegate", "[a]:9", 900, 1), ("ARG_MAX", "[b]:8", 100, 1))
    inner = table(("DelegateOpInvoke", "Delegate/Add (ND, F32):0", 850, 1))
    assert times_us(model_of(tmp_path, f"{outer}Delegate internal: \n{inner}")) == {
        ("TfLiteXNNPackDelegate", "XNNPACK"): 50,
        ("ARG_MAX", None): 100,
        ("Add (ND, F32)", "XNNPACK"): 850,
    }


def test_inner_operators_in_the_main_table_of_old_versions_count_once(tmp_path):
    text = table(("TfLiteHexagonDelegate", "[a]:9", 1000, 1))
    inner = (
        "\tDelegateOpInvoke\t0.000\t0.600\t0.600\t60.000%\t160.000%\t0.000\t1\tDelegate/Conv:0\n"
    )
    model = model_of(tmp_path, text.replace("\n\nTimings", f"\n{inner}\nTimings"))
    assert times_us(model) == {("TfLiteHexagonDelegate", "Hexagon"): 400, ("Conv", "Hexagon"): 600}


def test_inner_operators_that_count_cycles_are_left_out(tmp_path):
    outer = table(("TfLiteHexagonDelegate", "[a]:9", 900, 1))
    inner = table(("DelegateOpInvoke", "Delegate/Conv:0", 700_000, 1))
    model = model_of(tmp_path, f"{outer}Delegate internal: \n{inner}")
    assert times_us(model) == {("TfLiteHexagonDelegate", "Hexagon"): 900}


def test_a_branch_that_few_runs_take_counts_by_its_share_of_the_runs(tmp_path):
    branch = "Subgraph (index: 1, name: then) profile:\n" + table(("MUL", "[m]:0", 800, 1), runs=10)
    model = model_of(tmp_path, table(("IF", "[i]:0", 200, 1), ("ADD", "[a]:1", 100, 1)) + branch)
    assert times_us(model) == {("IF", None): 40, ("ADD", None): 100, ("MUL", None): 160}
    assert model.nodes[-1].calls == pytest.approx(0.2)
    assert not any(node.fell_back for node in model.nodes)


def test_a_delegate_that_takes_nothing_leaves_all_to_the_cpu(tmp_path):
    log = "Though NNAPI delegate is explicitly applied, the model graph will not be executed.\n"
    model = model_of(tmp_path, log + table(("CONV_2D", "[a]:0", 900, 1)))
    assert (model.delegate, model.nodes[0].fell_back) == ("NNAPI", True)


def test_each_benchmark_of_a_log_is_a_run_and_one_without_operators_has_its_latency(tmp_path):
    text = GPU_LOG + REGULAR + ON_A_GPU + GPU_LOG.replace("10100", "7000")
    rows = rankscope.open(written(tmp_path / "all", text), workers=1).table("inference")
    assert rows[["run", "mean_us"]].values.tolist() == [["all", 10100], ["all (2)", 7000]]


def test_rows_that_logcat_dropped_keep_their_time_and_give_a_warning(tmp_path):
    text = "".join(line for line in ON_A_GPU.splitlines(True) if "GATHER" not in line)
    [header] = registry.read(written(tmp_path / "log", text))
    assert times_us(header.stated.model)["(not listed)", None] == 2500
    assert "25% of the time has no row" in header.stated.notes[0].message


def test_the_first_versions_nodes_have_no_numbers_and_a_web_page_has_hard_spaces(tmp_path):
    text = table(("DELEGATE", "[a]", 900, 1), ("SOFTMAX", "[b/1]", 100, 1)).replace(" ", "\xa0")
    assert [node.fell_back for node in model_of(tmp_path, text).nodes] == [False, True]


def test_initialisation_alone_is_refused(tmp_path):
    text = (RECORDED / "profile.txt").read_text().partition("Operator-wise")[0]
    with pytest.raises(Unreadable, match="without its regular runs"):
        model_of(tmp_path, text)


def test_any_operators_add_up_though_their_means_and_calls_are_rounded(tmp_path):
    dice = random.Random(3)
    for _ in range(20):
        nodes = [
            ("ADD", f"[n]:{at}", dice.choice([0.4, 7.5, 1234]), dice.choice([1, 1.5, 30]))
            for at in range(dice.randrange(1, 200))
        ]
        total_us = sum(node[2] for node in nodes)
        found = [node.time_us for node in model_of(tmp_path, table(*nodes)).nodes]
        assert found == pytest.approx([node[2] for node in nodes], rel=1e-3, abs=1e-5 * total_us)
        assert sum(found) == pytest.approx(total_us, rel=1e-5)


@pytest.mark.parametrize("word", ["no stats", "Inference"])
def test_old_versions_give_their_latency_before_or_after_the_table(word, tmp_path):
    summary = f"Average inference timings in us: Warmup: 9000, Init: 1892, {word}: 1100.5\n"
    nodes = table(("CONV_2D", "[a]", 1000, 1))
    for text, count in ((summary, 0), (summary + nodes, 1), (nodes + summary, 1)):
        model = model_of(tmp_path, text)
        assert (model.latency.mean_us, model.init_us, len(model.nodes)) == (1100.5, 1892, count)


@pytest.mark.parametrize("prefix", ["", "INFO: [benchmark_litert_model.h:80] "])
def test_the_results_of_litert_2s_tools_are_a_latency(prefix, tmp_path):
    lines = (
        "Model initialization:  7.05 ms",
        "Warmup (avg):          0.58 ms (5 runs)",
        "Inference (avg):       0.52 ms (50 runs)",
        "Inference (max):       1.19 ms",
        "Inference (median):    0.48 ms",
        "Inference (p95):       0.67 ms",
    )
    text = "".join(f"{prefix}{line}\n" for line in lines)
    log = written(tmp_path / "log", text + text.replace("0.52", "0.6"))
    rows = rankscope.open(log, workers=1).table("inference")
    assert rows[["steps", "mean_us", "p50_us", "p95_us", "max_us"]].values.tolist() == [
        [50, mean_us, 480, 670, 1190] for mean_us in (520, 600)
    ]
    model = model_of(tmp_path, text + (RECORDED / "summary.txt").read_text())
    assert (model.latency.mean_us, model.init_us, len(model.nodes)) == (520, 7050, 14)


def test_a_log_without_titles_that_repeats_its_summary_reads_the_same(tmp_path):
    tables = "".join((RECORDED / "profile.txt").read_text().partition("2 nodes observed")[:2])
    rows = table(("ADD", "[a]:0", 900, 1))
    tables += f"\n{REGULAR}{rows.partition('Timings')[0]}{rows.replace('Run Order', 'Top by x')}"
    untitled = "".join(line for line in tables.splitlines(True) if "====" not in line)
    log = GPU_LOG + GPU_LOG.splitlines(True)[-1] + untitled
    assert model_of(tmp_path, log) == model_of(tmp_path, GPU_LOG + tables)
    assert times_us(model_of(tmp_path, log)) == {("ADD", None): 900}


def test_the_tool_of_the_same_name_in_tensorflow_is_not_taken_for_it(tmp_path):
    prefix = "2017-11-27 08:56:45.693501: I tensorflow/core/util/stat_summarizer.cc:468] "
    with pytest.raises(Unreadable, match="TensorFlow's benchmark_model"):
        model_of(tmp_path, "".join(prefix + line for line in ON_A_GPU.splitlines(True)))


def test_a_summary_that_is_cut_off_at_a_row_of_two_calls_in_a_run_is_refused(tmp_path):
    text = "".join((RECORDED / "summary.txt").read_text().splitlines(True)[:3])
    with pytest.raises(Unreadable, match="how often it ran"):
        model_of(tmp_path, text)


@pytest.mark.parametrize(
    ("op", "said"),
    [
        ("CONV_2D", "No delegate shows in the profile. Bench"),
        ("TfLiteGpuDelegateV2", "Nothing that"),
    ],
)
def test_a_report_without_a_finding_says_what_was_checked(op, said, tmp_path, cli):
    log = written(tmp_path / "log.txt", REGULAR + table((op, "[a]:1", 4000, 1)))
    assert said in cli("report", log, "--out", tmp_path / "report").stdout
