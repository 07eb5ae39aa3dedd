"""All that a report is made from, read once."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from evenvoice.report.chosen import Chosen, EmotionResults, emotion_results
from evenvoice.results.code_choice import ChosenCode, chosen_codes
from evenvoice.results.folder import RunFolder, Sweep
from evenvoice.results.publishing import trials_table
from evenvoice.results.recommendation import Recommendation, recommend


@dataclass(frozen=True)
class Report:
    folder: RunFolder
    sweep: Sweep
    trials: pd.DataFrame
    """The content of trials.csv."""
    results: EmotionResults | None
    """None unless an emotion model was chosen and tested."""
    recommendation: Recommendation | None
    codes: list[ChosenCode]

    @classmethod
    def of(cls, folder: RunFolder) -> Self:
        sweep = folder.read_sweep()
        return cls(
            folder=folder,
            sweep=sweep,
            trials=trials_table(folder, sweep),
            results=emotion_results(folder, sweep),
            recommendation=recommend(folder, sweep),
            codes=chosen_codes(folder, sweep),
        )

    @property
    def recommended(self) -> Chosen | None:
        """The recommended variant's test results."""
        if not (self.results and self.recommendation):
            return None
        return self.results.variants.get(self.recommendation.best.trial.name)
