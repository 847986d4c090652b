"""The main conclusions of the sections as sentences, for the terminal and for report.json."""

from rankscope._analysis.report.results import Results
from rankscope._analysis.report.sections import (
    fusion,
    horovod,
    hotspots,
    idle,
    inference,
    kernels,
    measurement,
    memory,
    replay,
    roofline,
    scaling,
    steps,
    stragglers,
    trials,
)
from rankscope._base.wording import printable

_ABOUT_A_RUN = (steps, replay, stragglers, idle, kernels, roofline, fusion, memory, horovod)
_ABOUT_COMPUTE = (kernels, roofline)
_WORTH_TUNING = 0.1


def summarise(results: Results) -> list[str]:
    texts = [*measurement.failures(results), *scaling.sentences(results)]
    texts += inference.sentences(results)
    if run := results.main_run:
        mean = results.mean_step(run)
        computes_little = mean["compute_us"] < _WORTH_TUNING * mean["step_us"]
        topics = [one for one in _ABOUT_A_RUN if not (computes_little and one in _ABOUT_COMPUTE)]
        own = (text for topic in topics for text in topic.sentences(results, run))
        texts += results.about(run, own)
    texts += [*hotspots.sentences(results), *trials.sentences(results)]
    texts += measurement.doubts(results)
    return list(map(printable, texts)) or ["Nothing was measured. The report's runs say why."]
