"""Checks, before any worker starts, that each node can reach what its part of a job needs."""

import socket
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.util import find_spec

from whisper_ray.cluster.nodes import Cluster, on_nodes
from whisper_ray.data.index import Index
from whisper_ray.errors import UserError, WhisperRayError
from whisper_ray.hub import ModelFiles
from whisper_ray.locations import Location, locate, write_whole
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.storage.provenance import source_digest
from whisper_ray.tasks.base import Task

_TRAINERS_NEED = ("torch", "transformers", "deepspeed")
_NODES_NAMED = 5


@dataclass(frozen=True)
class _NodeCheck:
    source: str
    trainers: set[str]
    decoders: set[str]
    model: ModelFiles
    files: list[str]
    mark: Location | None
    """A file that the driver has just written in `output`."""

    def __call__(self, node: str) -> list[str]:
        checks: dict[str, Callable[[], object]] = {"run this version of whisper-ray": self._code}
        if node in self.decoders:
            checks["read the data"] = lambda: _read(*map(locate, self.files))
        if node in self.trainers:
            checks["import what training needs"] = _libraries
            checks[f"reach model={self.model.name}"] = lambda: self.model.read_json("config.json")
            checks["share the output"] = self._output
        faults = []
        for what, check in checks.items():
            try:
                check()
            except (OSError, WhisperRayError) as error:
                faults.append(f"cannot {what}: {str(error).splitlines()[0]}")
        return faults

    def _code(self) -> None:
        if source_digest() != self.source:
            raise UserError("it has another one installed")

    def _output(self) -> None:
        if self.mark:
            _read(self.mark)
            reply = self.mark.parent / f"{self.mark.name}-{socket.gethostname()}-{uuid.uuid4().hex}"
            write_whole(reply, lambda file: file.write(b"."))
            reply.unlink()


def require_reach(
    cluster: Cluster,
    device: str,
    task: Task,
    corpora: Iterable[Index | None],
    output: Location | None,
    terminal: Terminal,
) -> None:
    if cluster.is_local:
        return  # the driver has seen all that its own machine can
    terminal.begin("Checking what each node can reach")
    trainers, decoders = cluster.hosts(device), cluster.decoders(device)
    nodes = list(dict.fromkeys(trainers + decoders))
    mark = output and output / f".reach-{uuid.uuid4().hex}"
    files = [file for index in corpora if index for file in index.some_files()]
    ids = ({node.id for node in group} for group in (trainers, decoders))
    node_check = _NodeCheck(source_digest(), next(ids), next(ids), task.model, files, mark)
    try:
        if mark:
            write_whole(mark, lambda file: file.write(b"."))
        answers = on_nodes(node_check, nodes)
    finally:
        if mark:
            mark.unlink(missing_ok=True)
    if silent := [node.name for node in nodes if node not in answers]:
        terminal.warn(f"These nodes did not say in time what they can reach: {', '.join(silent)}.")
    if faulty := [node for node, faults in answers.items() if faults]:
        lines = [
            f"The node {n.name} {fault}" for n in faulty[:_NODES_NAMED] for fault in answers[n]
        ]
        more = [f"{len(faulty) - _NODES_NAMED} more nodes have faults."] * (
            len(faulty) > _NODES_NAMED
        )
        remedy = (
            "Use URIs, or folders that every node mounts at the same path. "
            "Credentials belong in each node's environment, or in the job's."
        )
        raise UserError("\n".join([*lines, *more, remedy]))
    terminal.say(cluster.describe(device))


def _read(*locations: Location) -> None:
    for location in locations:
        with location.open("rb") as file:
            file.read(1)


def _libraries() -> None:
    if missing := [name for name in _TRAINERS_NEED if not find_spec(name)]:
        raise UserError(f"{', '.join(missing)} is not installed")
