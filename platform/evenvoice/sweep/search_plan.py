"""Turns the parts of a plan that are searched into studies, and repeats their winners on the other seeds."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from evenvoice.codes.space import plan_packs
from evenvoice.dataset.corpus import Corpus
from evenvoice.emotion.space import EmotionTrial
from evenvoice.encoders.settings import EncoderSettings
from evenvoice.results.choice import choose
from evenvoice.results.folder import RunFolder
from evenvoice.settings import Settings
from evenvoice.sweep.distributions import LAMBDAS, LAYERS, as_setting
from evenvoice.sweep.plan import Plan, TrialSettings
from evenvoice.sweep.settings import SweepSettings
from evenvoice.sweep.study import Pack, Study


@dataclass(frozen=True)
class _Packer:
    """Makes the packs of one variant or code on the first seed, with other values for some keys."""

    whole: Plan
    """The plan before anything was taken out of it."""
    settings: SweepSettings
    corpus: Corpus

    def packs(self, first: TrialSettings, values: Mapping[str, Any]) -> list[Pack]:
        """`first` is any trial of that variant or code."""
        packs = (
            self._emotion(first, values) if isinstance(first, EmotionTrial) else self._codes(first, values)
        )
        return [self.whole.like(first, pack) for pack in packs]

    def _emotion(self, first: EmotionTrial, values: Mapping[str, Any]) -> Sequence[Sequence[TrialSettings]]:
        assert self.settings.emotion
        layer_sets, shape = self.corpus.layer_sets(), self.corpus.extraction.shape
        if LAYERS in values and shape and self.corpus.given_features is None:
            drawn = EncoderSettings(layers=as_setting(LAYERS, values[LAYERS]))
            layer_sets = drawn.layer_sets(shape.depth)
        elif LAYERS in self.settings.distributions:
            layer_sets = layer_sets[-1:]
        section = _changed(self.settings.emotion, "emotion.", values)
        return section.packs({first.variant: first.groups}, layer_sets, self.settings.seeds[:1])

    def _codes(self, first: Any, values: Mapping[str, Any]) -> Sequence[Sequence[TrialSettings]]:
        assert self.settings.codes and self.whole.codes
        section = _changed(self.settings.codes, "codes.", {**values, "codes.methods": first.method})
        return plan_packs(section, self.settings.seeds[:1], self.whole.codes.dimension)


def take_out_studies(plan: Plan, settings: SweepSettings, corpus: Corpus) -> None:
    """Move what is searched from the plan's packs to its studies. The rest stays a grid."""
    search = settings.search
    if not (settings.distributions or search.scheduler or search.minutes):
        return
    packer, taken = _Packer(replace(plan, trials=dict(plan.trials)), settings, corpus), set()
    for first in {trial.name: own for own, trial in plan.trials.items()}.values():
        for name, contests, packs_at in _rivals(partial(packer.packs, first)):
            distributions = {
                key: own
                for key, own in settings.distributions.items()
                if any(packs_at({key: value}) != packs_at({}) for value in own.probes())
            }
            if distributions or ((search.scheduler or search.minutes) and len(packs_at({})) > 1):
                plan.studies.append(Study(name, search, distributions, packs_at))
                taken.add(contests)
    for study in plan.studies:
        study.seconds = 60 * (search.minutes or math.inf) / len(plan.studies)
    packs = [{one: plan.trials[one] for one in pack} for pack in plan.packs]
    plan.emotion_packs, plan.code_packs, plan.trials = [], [], {}
    for pack in packs:
        if frozenset(trial.contest for trial in pack.values()) not in taken:
            plan.add_pack(pack)
    plan.other_seeds = settings.seeds[1:]
    _note_idle_keys(plan, settings)


def foresee_draws(plan: Plan, settings: SweepSettings) -> None:
    """Give a draft as many packs as its studies may train, so that they are counted."""
    for study in plan.studies:
        lambdas = study.distributions.get(LAMBDAS)
        packs = study.packs_at(
            {LAMBDAS: lambdas.spread(settings.search.lambdas_per_pack, (0,))} if lambdas else {}
        )
        draws = int(study.budget) if math.isfinite(study.budget) else len(packs)
        for number in range(draws + len(plan.other_seeds)):
            plan.add_pack(packs[study.point_of(number)])
    if any(math.isinf(study.budget) for study in plan.studies):
        plan.notes.append("Only search.minutes limits the draws, so trials and disk use are counted for one.")


def repeat_winners(plan: Plan, folder: RunFolder) -> bool:
    """Add each pack that holds a chosen trial to the plan, on the other seeds. Returns whether one is new."""
    drawn = [pack for study in plan.studies for pack in study.packs]
    winners = {trial.key for trial in choose(folder, list(plan.trials.values()))} if drawn else set()
    before = len(plan.trials)
    for pack in drawn:
        for seed in plan.other_seeds if any(trial.key in winners for trial in pack.values()) else ():
            repeats = [one.model_copy(update={"seed": seed}) for one in pack]
            if repeats[0] not in plan.trials:
                plan.add_pack(plan.like(next(iter(pack)), repeats))
    return len(plan.trials) > before


type _PacksAt = Callable[[Mapping[str, Any]], list[Pack]]


def _rivals(packs_at: _PacksAt) -> Iterator[tuple[str, frozenset, _PacksAt]]:
    """Scores compare only among packs of the same contests, such as those of a code at the same widths."""
    places = defaultdict(list)
    for place, pack in enumerate(packs_at({})):
        places[frozenset(trial.contest for trial in pack.values())].append(place)
    for contests, own in places.items():
        name, widest = max(contests)
        yield name + (f"-{widest}bits" if widest else ""), contests, partial(_picked, packs_at, own)


def _picked(packs_at: _PacksAt, places: list[int], values: Mapping[str, Any]) -> list[Pack]:
    packs = packs_at(values)
    return [packs[place] for place in places]


def _changed[Section: Settings](section: Section, prefix: str, values: Mapping[str, Any]) -> Section:
    content = section.model_dump(exclude_unset=True)
    for key, value in values.items():
        if key.startswith(prefix):
            name, _, option = key.removeprefix(prefix).partition(".")
            content[name] = content[name] | {option: as_setting(key, value)} if option else value
    return section.model_validate(content)


def _note_idle_keys(plan: Plan, settings: SweepSettings) -> None:
    """A section that the data cannot support has been left out with a note, and its keys with it."""
    for key, distribution in settings.distributions.items():
        is_planned = plan.codes if key.startswith("codes.") else plan.emotion
        if is_planned and distribution.size > 1 and not any(key in one.distributions for one in plan.studies):
            plan.notes.append(f"{key} is not searched: it affects none of the heads, variants or codes here.")
