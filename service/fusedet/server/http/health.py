"""Whether an HTTP process should get traffic."""

from dataclasses import dataclass

from fusedet.core.errors import Refusal


@dataclass
class Health:
    all_processes_up: bool = False  # as the supervisor last said
    has_channel: bool = False  # to an inference process
    draining: bool = False

    @property
    def ready(self) -> bool:
        return self.all_processes_up and self.has_channel and not self.draining

    def why_not_ready(self) -> Refusal:
        """Probes return this and do not raise it, since a probe is not a refused request."""
        state = "stopping" if self.draining else "starting, or restarting a process"
        return Refusal("not_ready", f"fusedet is {state}.")
