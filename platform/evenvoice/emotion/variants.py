"""The fairness variants, their controls and their rivals."""

from dataclasses import dataclass
from typing import Literal

from evenvoice import register

FAIR = "fair_"
VOICE = "voice"
"""As a variant's groups: the speakers, or the clusters in a corpus without speaker ids."""


@dataclass(frozen=True)
class Variant:
    role: Literal["baseline", "paper", "control", "rival", "ours", "plug-in"]
    about: str
    groups: str | None = VOICE
    """The groups that it samples, penalises and is chosen by."""
    penalty: str | None = None
    """The name of the term that λ weighs."""
    perturbs: bool = False
    """Whether λ weighs how differently a clip and its copy in other recording conditions are rated."""
    shuffles_groups: bool = False
    parameter: Literal["lambda", "scale", "share"] = "lambda"
    """The parameter that sets its strength."""
    needs_several_clips: bool = False
    """Whether it needs several clips of each speaker when it predicts."""
    version: int = 1
    """Raise it with any change that alters the results, so that stored trials are not taken for new ones."""

    @property
    def has_lambda(self) -> bool:
        return bool(self.penalty) or self.perturbs

    @property
    def is_adjustment(self) -> bool:
        """Whether it adjusts the chosen baseline's predictions instead of training."""
        return self.parameter != "lambda"


VARIANTS = {
    "baseline": Variant("baseline", "Trained for accuracy alone.", groups=None),
    "fair_gender": Variant("paper", "Penalises discrimination by gender.", "gender", "discrimination"),
    "fair_speaker": Variant("paper", "Penalises discrimination by speaker.", "speaker", "discrimination"),
    "fair_cluster": Variant(
        "paper", "Penalises discrimination by pseudo-speaker.", "cluster", "discrimination"
    ),
    "shrunk": Variant(
        "control", "The baseline's predictions, all pulled towards one mean.", parameter="scale"
    ),
    "grouped_sampler": Variant(
        "control", "The fairness paper's batches and choice of epoch, with no penalty."
    ),
    "random_groups": Variant(
        "control",
        "The fairness paper's penalty on groups drawn at random.",
        penalty="discrimination",
        shuffles_groups=True,
    ),
    "fair_residual": Variant("rival", "Penalises the discrimination of the errors.", penalty="residual"),
    "fair_corrected": Variant(
        "rival",
        "Penalises the speakers' share of the variance, less its sampling noise.",
        penalty="corrected",
    ),
    "adversarial": Variant("rival", "Reverses the gradient of a speaker classifier.", penalty="adversary"),
    "group_dro": Variant("rival", "Gives more weight to the speakers with larger losses.", penalty="dro"),
    "robust": Variant(
        "ours",
        "Learns to rate a clip alike in another room, microphone, noise, level and voice.",
        groups=None,
        perturbs=True,
    ),
    "calibrated": Variant(
        "ours",
        "Groups the clips by voice, and removes each voice's likely bias from the baseline's predictions.",
        parameter="share",
        needs_several_clips=True,
        version=3,
    ),
}
DEFAULT_VARIANTS = ("baseline", "fair_gender", "fair_speaker", "fair_cluster", "shrunk", "calibrated")
"""What a user chooses among, and the control behind the verdicts. The space `rivals` has all the others."""


def variant_named(name: str, groups: object = None) -> Variant:
    """The variant of a trial with these `groups`.

    A name that is not built in is `fair_` and the name of its groups, or else a user's penalty.
    A report needs no plug-in to describe it.
    """
    if name in VARIANTS:
        return VARIANTS[name]
    if name == f"{FAIR}{groups}":
        return Variant("paper", f"Penalises discrimination by {groups}.", str(groups), "discrimination")
    return Variant("plug-in", "A penalty from a plug-in.", penalty=name)


def variant_column(name: str) -> str | None:
    """The column of data.groups that a variant such as `fair_language` needs. Plug-ins must be loaded."""
    is_other = name in VARIANTS or name in register.penalty or not name.startswith(FAIR)
    return None if is_other else name.removeprefix(FAIR)


def require_variant(name: str) -> str:
    """For a search space, which may name only the variants that can run now."""
    if variant_column(name) or (name in VARIANTS and name not in register.penalty.methods):
        return name
    users_own = [one for one in register.penalty if not register.penalty[one].is_built_in]
    if name in VARIANTS:
        raise ValueError(f"a plug-in's penalty has the name of the built-in variant {name}; rename it")
    if name not in users_own:
        raise ValueError(f"no such variant; choose from {', '.join([*VARIANTS, *users_own])}")
    return name
