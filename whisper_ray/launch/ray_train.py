"""Starts Ray Train's workers, and ends them."""

import tempfile
import threading
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

import ray
import ray.train

from whisper_ray.cluster.nodes import Cluster
from whisper_ray.cluster.placement import Placement
from whisper_ray.launch.backend import SelfJoining
from whisper_ray.launch.mailbox import Controller, Lost, send
from whisper_ray.launch.worker import Worker
from whisper_ray.private import ray_internals
from whisper_ray.training.allocator import worker_environment

_ABORT_WAIT_S = 70  # the controller is deaf for up to a minute while it starts workers


class RayTrainRun:
    """One `fit` of Ray Train. It replaces lost workers for as long as it is left to."""

    def __init__(self, mailbox: Any, cluster: Cluster, placement: Placement) -> None:
        self.controller: Any = None
        self._patience = _ABORT_WAIT_S if cluster.stays_connected else 2
        self._scratch = tempfile.TemporaryDirectory(prefix="whisper-ray-")
        rendezvous = self._scratch.name if cluster.is_local else None
        callbacks = ray_internals.train_callbacks(
            on_start=lambda actor: ray.get(send(mailbox, Controller(actor))),
            on_failure=lambda error: ray.get(send(mailbox, Lost(error))),
        )
        if cluster.is_private and placement.workers == 1:
            callbacks.append(ray_internals.without_synchronisation())
        trainer = ray_internals.lean_trainer(cluster.is_private)(
            Worker(placement, mailbox, rendezvous, cluster.is_private).run,
            backend_config=SelfJoining(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.workers,
                use_gpu=placement.device == "cuda",
                resources_per_worker=placement.resources,
            ),
            run_config=ray.train.RunConfig(
                name="whisper-ray",
                storage_path=self._scratch.name,  # required, though nothing of a run is kept there
                failure_config=ray.train.FailureConfig(max_failures=-1),  # we count them
                callbacks=callbacks,
                worker_runtime_env={
                    "env_vars": ray_internals.USUAL_PRIORITY | worker_environment()
                },
            ),
        )
        self._ended: Future[None] = Future()
        # On the main thread, `fit` takes over Ctrl-C and answers it without saving.
        threading.Thread(target=self._fit, args=(trainer,), daemon=True).start()

    def _fit(self, trainer: Any) -> None:
        try:
            trainer.fit()
            self._ended.set_result(None)
        except BaseException as error:
            self._ended.set_exception(error)

    def ends_within(self, seconds: float) -> bool:
        return bool(wait([self._ended], seconds).done)

    @property
    def failure(self) -> BaseException | None:
        return self._ended.exception()

    def close(self) -> None:
        """A killed controller holds its workers' CPUs and GPUs until this process leaves Ray."""
        if self.controller and not self._ended.done():
            ray_internals.abort_training(self.controller)
            if not self.ends_within(self._patience):
                ray.kill(self.controller)
                self.ends_within(5)
        if self.controller:
            with suppress(ray.exceptions.RayError):  # a pickled handle keeps its actor alive
                ray.kill(self.controller)
        self._scratch.cleanup()
