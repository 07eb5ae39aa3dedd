"""CREMA-D (Cao et al., 2014), with dimensional labels derived from the listeners' votes."""

from pathlib import Path

import pandas as pd

# Russell and Mehrabian's (1977) ratings of the emotion words, with neutral put at the origin.
VOTE_POINTS = pd.DataFrame.from_dict(
    {
        "A": (-0.51, 0.59, 0.25),
        "D": (-0.60, 0.35, 0.11),
        "F": (-0.64, 0.60, -0.43),
        "H": (0.81, 0.51, 0.46),
        "N": (0.0, 0.0, 0.0),
        "S": (-0.63, -0.27, -0.33),
    },
    orient="index",
    columns=["valence", "arousal", "dominance"],
)
SPLIT_BY_LAST_DIGIT = {1: "test", 4: "test", 7: "test", 2: "valid", 8: "valid"}


def import_crema_d(root: Path) -> pd.DataFrame:
    actors = pd.read_csv(root / "VideoDemographics.csv", dtype=str).sort_values("ActorID")
    actors["split"] = (actors.groupby("Sex").cumcount() % 10).map(SPLIT_BY_LAST_DIGIT).fillna("train")
    votes = pd.read_csv(root / "processedResults/tabulatedVotes.csv", index_col=0)
    votes = votes[votes.index // 100_000 == 1].set_index("fileName")[VOTE_POINTS.index]
    clips = (votes.div(votes.sum(axis=1), axis=0) @ VOTE_POINTS).rename_axis("id").reset_index()
    clips["path"] = [str(root / "AudioWAV" / f"{clip}.wav") for clip in clips["id"]]
    clips["speaker"] = clips["id"].str[:4]
    return clips.merge(actors[["ActorID", "split"]], left_on="speaker", right_on="ActorID")
