"""Replaces the served models with no downtime.

Each set of models, a generation, has inference processes of its own. A new one is built and warmed
beside the old, so its crash fails no request, and the old one's memory returns when it exits.
"""

import itertools
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fusedet.core.errors import FusedetError
from fusedet.loader.options import LoadOptions
from fusedet.repository.models import Model
from fusedet.server.settings import ServerSettings
from fusedet.server.supervisor.children import InferenceChild

_log = logging.getLogger(__name__)
SPARE_NAMES = 256  # Each name has its metrics for good, and their memory is reserved at start-up.


@dataclass
class Generation:
    number: int
    models: Mapping[str, Model]
    children: list[InferenceChild]  # one for each GPU

    def stop(self) -> None:
        for child in self.children:
            if child.running:
                child.stop()


class Rollout:
    def __init__(
        self, options: LoadOptions, gpus: Sequence[str | None], settings: ServerSettings
    ) -> None:
        self._options, self._gpus, self._settings = options, gpus, settings
        self._numbers, self.default_model = itertools.count(1), settings.default_model
        self.current = Generation(0, {}, [])
        self.candidate: Generation | None = None
        self.retiring: Generation | None = None
        self.names = [each.name for each in options.models]  # all that have metrics
        self.max_names, self._retire_by = len(self.names) + SPARE_NAMES, 0.0
        self.failures: dict[str, str] = {}

    @property
    def children(self) -> list[InferenceChild]:
        generations = self.current, self.candidate, self.retiring
        return [child for each in generations if each for child in each.children]

    def fail(self, name: str, cause: str) -> None:
        if self.failures.get(name) != cause:
            goes_on = " The version before it goes on serving." * (name in self.current.models)
            _log.error("%s cannot be loaded. %s%s", name, cause, goes_on)
        self.failures[name] = cause

    def begin(self, wanted: Mapping[str, Model]) -> None:
        """Starts a candidate, unless these models are being served."""
        models = {}
        for name, model in wanted.items():
            if name in self.names or len(self.names) < self.max_names:
                self.names += [name] * (name not in self.names)
                models[name] = model
            else:
                self.fail(name, f"{SPARE_NAMES} names have been added. Restart the server.")
        if not models or models == self.current.models:
            return
        number, options = next(self._numbers), replace(self._options, models=[*models.values()])
        others = number, self.default_model, self._settings.shared_memory_mb
        self.candidate = Generation(number, models, [])
        for gpu, earlier in itertools.zip_longest(self._gpus, self.current.children):
            kept = {
                k: v for k, v in (earlier.kept if earlier else {}).items() if self._has(models, k)
            }
            self.candidate.children.append(child := InferenceChild(options, gpu, kept, *others))
            child.start()

    def reject(self, child: InferenceChild, cause: str) -> None:
        """Tries again without the model that made one of the candidate's processes fail."""
        candidate, self.candidate = self.candidate, None
        assert candidate
        candidate.stop()
        changed = [name for name in candidate.models if not self._has(candidate.models, name)]
        blamed = [child.loading] if child.loading in changed else changed
        others = {name: each for name, each in candidate.models.items() if name not in blamed}
        if not self.current.number and not (self._settings.keep_going and others):
            raise FusedetError(cause)
        for name in blamed or self.current.models.keys() - others.keys():
            self.fail(name, cause)
        if blamed:
            earlier = {name: each for name, each in self.current.models.items() if name in blamed}
            both = others | earlier
            self.begin({name: both[name] for name in candidate.models if name in both})

    def promote(self, default_model: str | None) -> None:
        assert self.candidate
        self.retiring = self.current if self.current.number else None
        self.current, self.candidate, self.default_model = self.candidate, None, default_model
        seconds = self._settings.upload_timeout + self._settings.request_timeout
        self._retire_by = time.monotonic() + seconds

    def retire(self, is_unused: bool) -> None:
        if self.retiring and (is_unused or time.monotonic() > self._retire_by):
            self.retiring.stop()
            self.retiring = None

    def _has(self, models: Mapping[str, Model], name: str) -> bool:
        """Whether the model is being served just as `models` has it."""
        return name in models and models[name] == self.current.models.get(name)
