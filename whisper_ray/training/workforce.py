"""Ray and one crew on it, for one job. They may start while it is still being planned."""

from collections.abc import Callable
from contextlib import ExitStack, closing

from whisper_ray.config import Config
from whisper_ray.locations import Location
from whisper_ray.planner.hardware import Hardware
from whisper_ray.terminal import Terminal
from whisper_ray.training.chatter import logged_to
from whisper_ray.training.cluster import Cluster, connected, running_ray
from whisper_ray.training.crew import Crew, Director
from whisper_ray.training.job import Job, TrainingJob
from whisper_ray.training.placement import Placement, place
from whisper_ray.training.reach import require_reach
from whisper_ray.training.signals import stop_requests


class Workforce:
    def __init__(self, log: Location, terminal: Terminal) -> None:
        self._log, self._terminal = log, terminal
        self._held, self._hired = ExitStack(), ExitStack()
        self._crew: Crew | None = None
        self._asked_to_stop: Callable[[], bool] = lambda: False

    def start_early(self, config: Config, hardware: Hardware) -> None:
        """Where no plan could choose another number, and a refusal would hold up no one else."""
        if not hardware.has_ray and hardware.gpus <= 1 and config.workers in ("auto", 1):
            cluster = self._connect()
            self._hire(cluster, place(cluster, 1, "cuda" if hardware.card else "cpu"), trains=True)

    def run(self, director: Director) -> None:
        """Ray is left again when the job ends."""
        with self._held:
            crew = self._crew or self._start(director.job)
            self._terminal.begin("Starting the workers")
            with stop_requests() as self._asked_to_stop, self._hired:
                crew.begin(director)
                crew.advance()

    def close(self) -> None:
        self._held.close()

    def _start(self, job: Job) -> Crew:
        config, cluster = job.config, self._connect()
        assert config.workers != "auto" and config.device != "auto"
        placement = place(cluster, config.workers, config.device)
        output = job.folder.path if isinstance(job, TrainingJob) else None
        require_reach(cluster, config.device, job.task, job.corpora, output, self._terminal)
        return self._hire(cluster, placement, trains=isinstance(job, TrainingJob))

    def _connect(self) -> Cluster:
        self._terminal.begin("Joining Ray" if running_ray() else "Starting Ray")
        self._held.enter_context(logged_to(self._log))
        return self._held.enter_context(connected())

    def _hire(self, cluster: Cluster, placement: Placement, trains: bool) -> Crew:
        crew = Crew(cluster, placement, lambda: self._asked_to_stop(), trains=trains)
        self._crew = self._held.enter_context(self._hired).enter_context(closing(crew))
        return crew
