"""What one way of running a job takes of each device and each host, by part."""

from dataclasses import dataclass

from whisper_ray.planner.hardware import GIB, Hardware
from whisper_ray.planner.layout import (
    BUCKET_ELEMENTS,
    GROUP_ELEMENTS,
    LIVE_ELEMENTS,
    Layout,
    LayoutSpec,
    StorageSpec,
)
from whisper_ray.planner.model_profile import Arithmetic, ModelProfile
from whisper_ray.planner.workload import Workload
from whisper_ray.tasks.base import Shape
from whisper_ray.tasks.loss import CHUNK_LOGITS

# At most what the processes hold before any tensor. benchmarks/memory/host.py checks them.
_RAY_AND_DRIVER = 1.2 * GIB
_CONTROLLER = 0.5 * GIB
_WORKER = 0.6 * GIB
_STREAM = 0.25 * GIB  # it buffers so much for four data tasks, and a machine's worker may get eight
_HEAP_SLACK = 0.1  # of what a pass allocates and frees, lost between blocks
_HEAP_SLACK_WITH_LORA = 0.7  # each adapter frees large tensors between small ones that stay

# Estimates: none has been measured on a GPU.
_CUDA_ON_HOST = 1.5 * GIB
_CUDA_WORKSPACES = 0.5 * GIB
_ALLOCATOR_SLACK = 0.1
_NCCL_BUFFERS = 0.6 * GIB

_STANDARD_SIZES = {False: 1.25, True: 2}  # what they add to a pass at most, by whether it pads

RESTORE_BYTES = GIB // 4  # of a checkpoint on a bucket, that a worker fetches at a time
_UPLOAD_BYTES = GIB // 32  # a chunk of ours, and a part that pyarrow is sending

Parts = dict[str, float]


@dataclass(frozen=True)
class Budget:
    """On a CPU the device is the host: `host` then has the workers' `device` in it."""

    device: Parts
    host: Parts
    device_bytes: float
    host_bytes: float
    """Peaks. They are less than the sums, because a pass and an evaluation never meet."""
    heaviest: Shape

    def overflow(self, hardware: Hardware) -> float:
        """Above 1, it does not fit."""
        on_card = self.device_bytes / max(hardware.card.free_bytes, 1) if hardware.card else 0
        return max(on_card, self.host_bytes / max(hardware.host_bytes, 1))


@dataclass(frozen=True)
class MemoryEstimator:
    profile: ModelProfile
    workload: Workload
    hardware: Hardware
    asked: LayoutSpec
    storage: StorageSpec

    def budget(self, layout: Layout) -> Budget:
        on_gpu = self.hardware.card is not None
        heaviest, activations = self._heaviest_pass(layout)
        logits = self.profile.logit_bytes(heaviest, layout.itemsize)
        state, offloaded = self._state(layout)
        stepping, evaluation = self._step(layout), self._evaluation(layout)
        on_host = evaluation * layout.eval_on_host * on_gpu
        gathering = self._gathering(layout)

        a_pass = activations + logits
        passing = max(a_pass + self._gradients_on_their_way(layout), stepping, gathering)
        # What graphs have taken stays theirs, and a new shape first runs without one.
        state["buffers"] += passing * layout.graphs
        passing = max(passing, evaluation - on_host)
        heap = _HEAP_SLACK_WITH_LORA if self.profile.trainable.lora.rank else _HEAP_SLACK
        slack = passing * (_ALLOCATOR_SLACK if on_gpu else heap)
        if on_gpu:
            slack += _CUDA_WORKSPACES + _NCCL_BUFFERS * (layout.stage > 0 or layout.workers > 1)
        device_bytes = sum(state.values()) + passing + slack
        device = state | {"activations": activations}
        device |= {"logits": logits, "generation": evaluation - on_host}
        device["buffers"] += slack + max(0, passing - max(a_pass, evaluation - on_host))

        workers = self.hardware.workers_on_a_machine(layout.workers)
        each = {
            "processes": _WORKER + on_gpu * _CUDA_ON_HOST,
            "offloaded": offloaded * (1 + layout.pinned),  # torch rounds each pinned block up
            "generation": on_host,
            "data_stream": _STREAM * min(2, max(1, self.hardware.cpus / workers / 4)),
            "saving": max(
                self._saving(layout) + _UPLOAD_BYTES * self.storage.on_bucket, self._restoring()
            ),
            "training": 0 if on_gpu else device_bytes,
        }
        host = {part: workers * size for part, size in each.items()}
        host["processes"] += _CONTROLLER + _RAY_AND_DRIVER * (not self.hardware.has_ray)
        return Budget(device, host, device_bytes, sum(host.values()), heaviest)

    def _heaviest_pass(self, layout: Layout) -> tuple[Shape, int]:
        arithmetic = Arithmetic(layout.itemsize, self.hardware.card is not None)
        shapes = sorted(layout.fill(row) for row in self.workload.extremes)
        costs = [self.profile.activation_bytes(s, arithmetic, layout.recompute) for s in shapes]
        rounded_up = _STANDARD_SIZES[layout.pads] if layout.graphs else 1
        return shapes[costs.index(max(costs))], int(max(costs) * rounded_up)

    def _gradients_on_their_way(self, layout: Layout) -> float:
        """At stage 0 in half precision, a pass's own, before they join the sum in fp32."""
        return 2 * self.profile.trained * (not layout.stage and layout.itemsize == 2)

    def _state(self, layout: Layout) -> tuple[Parts, float]:
        """What a worker holds all the time: on its device, and offloaded to the host."""
        profile, size, stage = self.profile, layout.itemsize, layout.stage
        shard = profile.trained / layout.workers
        weights = size * profile.parameters / (layout.workers if stage == 3 else 1)
        gradients = (size if stage else 4) * (shard if stage >= 2 else profile.trained)
        # Two moments and a master, which at stage 0 in fp32 is the weight itself.
        optimizer = 12 * shard if stage else (12 if size == 2 else 8) * profile.trained
        overlapped = 2 if stage >= 2 and self.hardware.card else 1
        buffers = size * overlapped * min(BUCKET_ELEMENTS, profile.trained) * (stage >= 2)
        buffers += size * profile.projected
        if stage == 3:
            buffers += size * min(LIVE_ELEMENTS + profile.largest, profile.parameters)
        offloaded = 0.0
        if layout.offload == "none":
            gradients *= 1 + (stage == 2)  # it keeps the earlier passes' sum beside this pass's
        else:
            # There, gradients are summed in the weights' precision and applied in fp32. Stages 1
            # and 2 also stage the new weights on their way back, and one tensor on each side.
            offloaded = optimizer + (4 + size) * shard
            if stage < 3:
                offloaded += size * (shard + profile.largest_trained)
                buffers += size * profile.largest_trained
            optimizer, gradients = 0, gradients * (stage == 1)
        if layout.offload == "all":
            offloaded, weights = offloaded + weights, 0
        parts = {"weights": weights, "gradients": gradients, "optimizer": optimizer}
        return parts | {"buffers": buffers}, offloaded

    def _step(self, layout: Layout) -> float:
        """What the reduction of gradients and the optimizer's step take for a moment."""
        trained, size = self.profile.trained, layout.itemsize
        if not layout.stage:
            return 0
        group = min(trained, max(GROUP_ELEMENTS, self.profile.largest_trained))
        reducing = size * (trained / layout.workers + min(BUCKET_ELEMENTS, trained))
        stepping = reducing * (layout.stage == 1) + (4 + size) * group / layout.workers
        # With offload, stages 1 and 2 copy each gradient and take its norm in fp64.
        measuring = (size + 8) * self.profile.largest_trained
        return max(stepping, measuring * (layout.offload != "none" and layout.stage < 3))

    def _gathering(self, layout: Layout) -> float:
        """A rank that gathers a tensor holds it twice for a moment, in fp32."""
        return 8 * self.profile.largest_trained * bool(layout.stage)

    def _evaluation(self, layout: Layout) -> float:
        if (longest := self.workload.evaluated) is None:
            return 0
        in_place = layout.evaluates_in_place and self.profile.trainable.blend == 1
        size = 4 if layout.eval_precision == "fp32" else 2
        copy = size * self.profile.parameters * (not in_place)
        shape = longest._replace(rows=min(layout.eval_rows, longest.rows))
        on_cpu = layout.eval_on_host or self.hardware.card is None
        generation = self.profile.cost_model.generation_bytes(shape, size, on_cpu)
        return copy + max(generation, 4 * CHUNK_LOGITS, self._gathering(layout) * (not in_place))

    def _saving(self, layout: Layout) -> float:
        """A copy of the state behind which training goes on, or else one tensor at a time."""
        on_cpu = self.hardware.card is None
        if not (layout.background and self.storage.checkpoints):
            return 4 * self.profile.largest * (not on_cpu)
        return 12 * self.profile.trained / layout.workers

    def _restoring(self) -> float:
        """What is fetched of a checkpoint, and one tensor both in parts and whole."""
        if not (self.storage.on_bucket and self.storage.checkpoints):
            return 0
        return min(RESTORE_BYTES, 12 * self.profile.trained) + 8 * self.profile.largest_trained

    def temporary_disk(self) -> float:
        """On each node, a bucket's `model/` passes through the temporary folder."""
        return 4 * self.profile.parameters * self.storage.on_bucket

    def disk(self) -> Parts:
        """A new checkpoint is whole before the oldest goes, and the best may be older still."""
        profile, count = self.profile, self.storage.checkpoints and self.storage.checkpoints + 1
        one = 12 * profile.trained * bool(count)
        return {"checkpoint": one, "checkpoints": count * one, "model": 4 * profile.parameters}
