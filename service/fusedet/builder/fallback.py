"""Gets the fastest engine that works: a stored one, or else the first recipe that builds."""

import functools
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from fusedet.core.errors import (
    BuildFailed,
    ChildEnded,
    FusedetError,
    GpuError,
    ModelError,
    WrongResults,
)
from fusedet.ops import BUILT_IN_VERSIONS
from fusedet.repository.failures import Failure, Failures
from fusedet.repository.matching import PlanQuery, choose_plan
from fusedet.repository.models import Model
from fusedet.repository.plans import StoredPlan, Target
from fusedet.spec.model import BuildOptions, Fallback, FallbackCause, Precision, Recipe

_log = logging.getLogger(__name__)
_MAX_REASON = 1000


class Step(NamedTuple):
    recipe: Recipe
    precision: Precision

    def of(self, options: BuildOptions) -> BuildOptions:
        return options.model_copy(update=self._asdict())


_TUNED, _NATIVE = Step("tuned", "fp16"), Step("native", "fp16")
_STEPS = _TUNED, Step("standard", "fp16"), _NATIVE, Step("native", "fp32")


@dataclass(frozen=True)
class BuildConstraints:
    """What a model's source leaves to choose."""

    recipe: Recipe | None  # the only one that it can have
    precision: Precision  # unless the user names one
    needs_library: bool  # whatever the recipe


class Builder(Protocol):
    target: Target
    plugins: dict[str, str]

    @property
    def library_problem(self) -> str | None:
        """Why there is no plugin library. The first use compiles it, if it is missing."""

    @property
    def software(self) -> str:
        """What a failed build depends on, besides the target."""

    def traits(self, model: Model) -> BuildConstraints: ...

    def build(self, model: Model, options: BuildOptions) -> StoredPlan: ...


class Choice(NamedTuple):
    plan: StoredPlan
    fallbacks: list[Fallback]  # the faster engines that were given up


def find_or_build(model: Model, wanted: PlanQuery, builder: Builder, may_build: bool) -> Choice:
    def choose(plugins: Mapping[str, str]) -> tuple[StoredPlan | None, list[str]]:
        return choose_plan(model, wanted, builder.target, plugins)

    stored, reasons = choose(BUILT_IN_VERSIONS | builder.plugins)
    if stored and stored.manifest.model.plugins_lacking_from(builder.plugins):
        problem = builder.library_problem
        stored, reasons = choose(builder.plugins)
        reasons += [problem.rstrip(".")] if problem and not stored else []
    if stored:
        if wanted.recipe:
            return Choice(stored, [])
        return _Search(model, stored.manifest.options, builder).improve(stored, wanted, may_build)
    problem = f"No stored engine fits {model.name}: {'; '.join(reasons) or 'none has been built'}."
    if not may_build:
        raise ModelError(
            f"{problem} Run `{_build_command(model)}` on this kind of GPU, or leave out --no-build."
        )
    _log.info("%s", problem)
    return _Search(model, wanted.as_options(), builder).build()


def build_fastest(model: Model, options: BuildOptions, builder: Builder) -> Choice:
    """Tries again what has failed before."""
    return _Search(model, options, builder, retries=True).build()


def _steps(traits: BuildConstraints, options: BuildOptions) -> list[Step]:
    """Best first."""
    if options.recipe:
        return [Step(options.recipe, options.precision or traits.precision)]
    precision = options.precision or traits.precision
    if traits.recipe:
        widens = precision == "fp16" and traits.recipe != "tuned"
        return [Step(traits.recipe, precision), *[Step(traits.recipe, "fp32")] * widens]
    return list(_STEPS) if precision == "fp16" else [Step("standard", "fp32"), _STEPS[-1]]


class _Search:
    def __init__(
        self, model: Model, options: BuildOptions, builder: Builder, retries: bool = False
    ) -> None:
        self._model, self._options, self._builder = model, options, builder
        self._retries, self._failures = retries, Failures(model, builder.target)
        self._fallbacks: list[Fallback] = []

    @functools.cached_property
    def _traits(self) -> BuildConstraints:
        return self._builder.traits(self._model)

    def build(self) -> Choice:
        *better, last = _steps(self._traits, self._options)
        is_named = bool(self._options.recipe or self._options.precision)
        for step in better:
            if self._lacks_library(step):
                continue
            if plan := self._build(step) if is_named else self._try(step):
                return self._choose(plan)
        # The last is always tried, so that an old failure alone never stops the service.
        if self._lacks_library(last):
            raise GpuError(
                f"{self._model.name} needs the plugin library, and there is none. "
                f"{self._builder.library_problem}"
            )
        return self._choose(self._build(last))

    def improve(self, stored: StoredPlan, wanted: PlanQuery, may_build: bool) -> Choice:
        """Whatever goes wrong, the stored plan will do."""
        try:
            for step in self._worth_trying(stored, wanted):
                failure = self._failures.find(step.of(self._options))
                if may_build:
                    if not self._lacks_library(step) and (plan := self._try(step)):
                        return self._choose(plan)
                elif failure:
                    self._recall(failure)
                else:
                    _log.warning(
                        "%s has only a native engine, at about half the rate of a tuned one. "
                        "Run `%s`, or leave out --no-build.",
                        self._model.name,
                        _build_command(self._model),
                    )
        except FusedetError as error:
            _log.warning("Serving the stored engine, since no better one can be built. %s", error)
        return self._choose(stored)

    def _worth_trying(self, stored: StoredPlan, wanted: PlanQuery) -> list[Step]:
        """What failed on the way to this plan; and `tuned`, for one made with no library."""
        own = Step(stored.manifest.model.recipe, self._options.precision or "fp16")
        if own.precision == wanted.precision == "fp32":
            return []
        halves = [each for each in _STEPS if each.precision == "fp16"]
        better = halves[: halves.index(own)] if own in halves else halves
        steps = [each for each in better if self._failures.find(each.of(self._options))]
        is_export = stored.manifest.model.task == "detect" and not self._model.graph_options.arch
        if own == _NATIVE and _TUNED not in steps and is_export and not self._traits.recipe:
            steps.insert(0, _TUNED)
        return steps

    def _lacks_library(self, step: Step) -> bool:
        needs = self._traits.needs_library or (step.recipe != "native" and not self._traits.recipe)
        if not (problem := needs and self._builder.library_problem):
            return False
        if all(each.cause != "no_plugin_library" for each in self._fallbacks):
            self._fallbacks.append(_fallback(step, "no_plugin_library", problem))
        return True

    def _build(self, step: Step) -> StoredPlan:
        plan = self._builder.build(self._model, step.of(self._options))
        self._failures.forget(step.of(self._options))
        return plan

    def _try(self, step: Step) -> StoredPlan | None:
        """Mistakes in the model's settings, and a full disk, are raised: no recipe avoids them."""
        options = step.of(self._options)
        known = None if self._retries else self._failures.find(options)
        if known and known.software == self._builder.software:
            self._recall(known)
            return None
        try:
            return self._build(step)
        except (BuildFailed, ChildEnded) as error:
            fallback = _fallback(step, _cause(error), str(error))
            # Another program may have held the memory, and may be gone by the next start.
            software = None if "memory" in str(error).lower() else self._builder.software
        self._failures.remember(options, Failure(fallback=fallback, software=software))
        self._fallbacks.append(fallback)
        _log.warning("Giving up %s %s for %s. %s", *step, self._model.name, fallback.reason)
        return None

    def _recall(self, failure: Failure) -> None:
        self._fallbacks.append(fallback := failure.fallback)
        _log.warning(
            "Giving up %s %s for %s, since it failed before. %s To try again, run `%s`.",
            fallback.recipe,
            fallback.precision,
            self._model.name,
            fallback.reason,
            _build_command(self._model),
        )

    def _choose(self, plan: StoredPlan) -> Choice:
        for each in self._fallbacks:
            if each.cause == "no_plugin_library":
                _warn_of_no_library(each.reason)
        return Choice(plan, self._fallbacks)


@functools.cache  # once, however many models there are
def _warn_of_no_library(problem: str) -> None:
    _log.warning(
        "There is no plugin library, so the native recipe is used, at about half the rate of "
        "tuned. %s Then run `fusedet plugins build`, or start again.",
        problem,
    )


def _fallback(step: Step, cause: FallbackCause, reason: str) -> Fallback:
    return Fallback(**step._asdict(), cause=cause, reason=reason[:_MAX_REASON])


def _cause(error: FusedetError) -> FallbackCause:
    if isinstance(error, ChildEnded):
        return "build_crashed"
    return "wrong_results" if isinstance(error, WrongResults) else "build_failed"


def _build_command(model: Model) -> str:
    return f"fusedet build {model.folder or model.given or model.source}"
