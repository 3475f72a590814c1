"""Gets the fastest engine that works: a stored one, or else the first recipe that builds."""

import functools
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from fusedet.builder.tuning.eligibility import has_kernels_to_time, may_time_kernels
from fusedet.core.errors import (
    BuildFailed,
    ChildExited,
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
from fusedet.spec.options import BuildOptions, Fallback, FallbackCause, Precision, Recipe, TaskName
from fusedet.tasks.registry import task_of

_log = logging.getLogger(__name__)
_MAX_REASON = 1000


class Step(NamedTuple):
    """A combination of recipe and precision to try."""

    recipe: Recipe
    precision: Precision

    def of(self, options: BuildOptions) -> BuildOptions:
        return options.model_copy(update=self._asdict())


_TUNED, _NATIVE = Step("tuned", "fp16"), Step("native", "fp16")
_STEPS = _TUNED, Step("standard", "fp16"), _NATIVE, Step("native", "fp32")


@dataclass(frozen=True)
class BuildConstraints:
    """The limits that a model's source file puts on how it is built."""

    recipe: Recipe | None  # set if the model can use only this recipe
    precision: Precision  # the default, if the user names no precision
    needs_library: bool  # whether every recipe needs the plugin library
    second_task: TaskName | None = None  # with which it can be served if its own engine fails
    has_standard: bool = True  # if not, `native` takes its place


class Builder(Protocol):
    target: Target
    plugins: dict[str, str]

    @property
    def library_problem(self) -> str | None:
        """Why there is no plugin library, or None. The first access compiles a missing library."""

    @property
    def software(self) -> str:
        """Identifies fusedet, the driver and the plugin libraries, for recording a failed build."""

    def constraints(self, model: Model) -> BuildConstraints: ...

    def build(self, model: Model, options: BuildOptions, may_time: bool = True) -> StoredPlan:
        """`may_time` allows it to choose kernels by timing them."""


class Choice(NamedTuple):
    plan: StoredPlan
    fallbacks: list[Fallback]  # why each faster engine is not used


def find_or_build(model: Model, query: PlanQuery, builder: Builder, may_build: bool) -> Choice:
    """Returns the best stored plan that matches the query, or builds one if `may_build`."""

    def choose(plugins: Mapping[str, str]) -> tuple[StoredPlan | None, list[str]]:
        return choose_plan(model, query, builder.target, plugins)

    stored, reasons = choose(BUILT_IN_VERSIONS | builder.plugins)
    if stored and stored.manifest.model.plugins_lacking_from(builder.plugins):
        problem = builder.library_problem
        stored, reasons = choose(builder.plugins)
        reasons += [problem.rstrip(".")] if problem and not stored else []
    if stored:
        built = stored.manifest
        chain = _FallbackChain(model, built.options, builder)
        if not built.kernels_timed and has_kernels_to_time(
            built.model, built.options, builder.plugins
        ):
            return chain.upgrade(stored, may_build)
        return Choice(stored, []) if query.recipe else chain.improve(stored, query, may_build)
    problem = f"No stored engine fits {model.name}: {'; '.join(reasons) or 'none has been built'}."
    if not may_build:
        raise ModelError(
            f"{problem} Run `{_build_command(model)}` on this kind of GPU, or leave out --no-build."
        )
    _log.info("%s", problem)
    return _FallbackChain(model, query.as_options(), builder).build()


def build_fastest(model: Model, options: BuildOptions, builder: Builder) -> Choice:
    """Builds the fastest engine that works, retrying builds that failed before."""
    return _FallbackChain(model, options, builder, retries=True).build()


def _steps(constraints: BuildConstraints, options: BuildOptions) -> list[Step]:
    """The builds to try, fastest engine first."""
    precision = options.precision or constraints.precision
    if options.recipe:
        is_native = options.recipe == "standard" and not constraints.has_standard
        return [Step("native" if is_native else options.recipe, precision)]
    if constraints.recipe:
        can_use_fp32 = precision == "fp16" and constraints.recipe != "tuned"
        return [
            Step(constraints.recipe, precision),
            *[Step(constraints.recipe, "fp32")] * can_use_fp32,
        ]
    steps = _STEPS if precision == "fp16" else (Step("standard", "fp32"), _STEPS[-1])
    return [each for each in steps if each.recipe != "standard" or constraints.has_standard]


class _FallbackChain:
    def __init__(
        self, model: Model, options: BuildOptions, builder: Builder, retries: bool = False
    ) -> None:
        self._model, self._options, self._builder = model, options, builder
        self._retries, self._failures = retries, Failures(model, builder.target)
        self._fallbacks: list[Fallback] = []

    @functools.cached_property
    def _constraints(self) -> BuildConstraints:
        return self._builder.constraints(self._model)

    def build(self) -> Choice:
        *better, last = _steps(self._constraints, self._options)
        is_named = bool(self._options.recipe or self._options.precision)
        for step in better:
            if self._lacks_library(step):
                continue
            if plan := self._build(step) if is_named else self._try(step):
                return self._choose(plan)
        if self._lacks_library(last):
            raise GpuError(
                f"{self._model.name} needs the plugin library, and there is none. "
                f"{self._builder.library_problem}"
            )
        # The last step is always tried, so that a recorded failure cannot stop the service. A model
        # with a second task is served anyway, and need not wait for the same failure at each start.
        plan = self._try(last) if self._constraints.second_task else self._build(last)
        if plan is None:
            raise BuildFailed(self._fallbacks[-1].reason)
        return self._choose(plan)

    def improve(self, stored: StoredPlan, query: PlanQuery, may_build: bool) -> Choice:
        """Tries to build a faster plan than the stored one, which is kept on any error."""
        try:
            for step in self._worth_trying(stored, query):
                failure = self._failures.find(step.of(self._options))
                if may_build:
                    if not self._lacks_library(step) and (plan := self._try(step)):
                        return self._choose(plan)
                elif failure:
                    self._report_known_failure(failure)
                else:
                    _log.warning(
                        "%s has only a native engine, which is slower than a tuned one. "
                        "Run `%s`, or leave out --no-build.",
                        self._model.name,
                        _build_command(self._model),
                    )
        except FusedetError as error:
            _log.warning("Serving the stored engine, since no better one can be built. %s", error)
        return self._choose(stored)

    def upgrade(self, stored: StoredPlan, may_build: bool) -> Choice:
        """Builds a tuned plan again, with timed kernels. The stored one is kept on any error."""
        untimed = f"{self._model.name}'s engine was built without timing its kernels."
        if may_build and not self._known_failure(_TUNED):
            _log.info("%s", untimed)
            try:
                return Choice(self._build_once(_TUNED), [])
            except (BuildFailed, ChildExited) as error:
                self._remember(_TUNED, error)
                _log.warning("Serving the stored engine, since a faster one failed. %s", error)
            except FusedetError as error:
                _log.warning("Serving the stored engine, since no other can be built. %s", error)
        else:
            _log.warning(
                "%s `%s` builds a faster one, at optimisation level %d.",
                untimed,
                _build_command(self._model),
                self._options.optimization_level,
            )
        return Choice(stored, [])

    def _worth_trying(self, stored: StoredPlan, query: PlanQuery) -> list[Step]:
        """The faster steps that failed before, plus `tuned` if the stored plan is native."""
        stored_step = Step(stored.manifest.model.recipe, self._options.precision or "fp16")
        if stored_step.precision == query.precision == "fp32":
            return []
        fp16_steps = [each for each in _STEPS if each.precision == "fp16"]
        better = (
            fp16_steps[: fp16_steps.index(stored_step)] if stored_step in fp16_steps else fp16_steps
        )
        steps = [each for each in better if self._failures.find(each.of(self._options))]
        is_export = task_of(stored.manifest.model).has_recipes
        if (
            stored_step == _NATIVE
            and _TUNED not in steps
            and is_export
            and not self._constraints.recipe
        ):
            steps.insert(0, _TUNED)
        return steps

    def _lacks_library(self, step: Step) -> bool:
        needs = self._constraints.needs_library or (
            step.recipe != "native" and not self._constraints.recipe
        )
        if not (problem := needs and self._builder.library_problem):
            return False
        if all(each.cause != "no_plugin_library" for each in self._fallbacks):
            self._fallbacks.append(_fallback(step, "no_plugin_library", problem))
        return True

    def _build(self, step: Step) -> StoredPlan:
        """If a build with timed kernels fails, one without them still beats the next recipe."""
        try:
            return self._build_once(step)
        except (BuildFailed, ChildExited) as error:
            if not may_time_kernels(step.of(self._options), self._builder.plugins):
                raise
            _log.warning("Building %s again, without timing. %s", self._model.name, error)
            plan = self._builder.build(self._model, step.of(self._options), may_time=False)
            self._remember(step, error)
            return plan

    def _build_once(self, step: Step) -> StoredPlan:
        plan = self._builder.build(self._model, step.of(self._options))
        self._failures.forget(step.of(self._options))
        return plan

    def _try(self, step: Step) -> StoredPlan | None:
        """Builds a step, or records its failure and returns None.

        Errors that no other recipe would avoid, such as bad settings or a full disk, are raised.
        """
        if known := self._known_failure(step):
            self._report_known_failure(known)
            return None
        try:
            return self._build(step)
        except (BuildFailed, ChildExited) as error:
            self._fallbacks.append(fallback := self._remember(step, error))
        _log.warning("Giving up %s %s for %s. %s", *step, self._model.name, fallback.reason)
        return None

    def _known_failure(self, step: Step) -> Failure | None:
        """A recorded failure that another try would only repeat."""
        known = None if self._retries else self._failures.find(step.of(self._options))
        return known if known and known.software == self._builder.software else None

    def _remember(self, step: Step, error: FusedetError) -> Fallback:
        fallback = _fallback(step, _cause(error), str(error))
        # Another program may have held the memory, and may be gone by the next start.
        software = None if "memory" in str(error).lower() else self._builder.software
        failure = Failure(fallback=fallback, software=software)
        self._failures.remember(step.of(self._options), failure)
        return fallback

    def _report_known_failure(self, failure: Failure) -> None:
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


@functools.cache  # to warn once, not for every model
def _warn_of_no_library(problem: str) -> None:
    _log.warning(
        "There is no plugin library, so the native recipe is used, which is slower than "
        "tuned. %s Then run `fusedet plugins build`, or start again.",
        problem,
    )


def _fallback(step: Step, cause: FallbackCause, reason: str) -> Fallback:
    return Fallback(**step._asdict(), cause=cause, reason=reason[:_MAX_REASON])


def _cause(error: FusedetError) -> FallbackCause:
    if isinstance(error, ChildExited):
        return "build_crashed"
    return "wrong_results" if isinstance(error, WrongResults) else "build_failed"


def _build_command(model: Model) -> str:
    return f"fusedet build {model.folder or model.given or model.source}"
