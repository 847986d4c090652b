"""The results for one run of a campaign, kept beside it over any number of verifications."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from rankscope._pipeline.campaign import privacy
from rankscope._pipeline.campaign.folder import trials_file
from rankscope._pipeline.merge.sources import read_trials
from rankscope._pipeline.store.schema import TrialResult


class Ledger:
    def __init__(self, campaign: Path, run: str, repeats: int) -> None:
        self._path, self._repeats = trials_file(campaign, run), repeats
        self._earlier = {result.trial: result for result in read_trials(self._path)[0]}
        self._results = dict(self._earlier)

    def enter(self, results: Iterable[TrialResult]) -> None:
        for new in results:
            old = self._earlier.get(new.trial)
            self._results[new.trial] = old if old and self._says_more(old, new) else new
        privacy.write(self._path, msgspec.json.encode(list(self._results.values())))

    def _says_more(self, old: TrialResult, new: TrialResult) -> bool:
        """Return whether to keep the old result, since the trial was left out or cut short."""
        if new.verdict == "untested":
            return old.verdict != "untested"
        return 0 < new.repeats < min(old.repeats, self._repeats)
