"""What Ray Train's controller must know of the workers. It is quick to import: no torch."""

from ray.train.backend import Backend, BackendConfig


class _SelfJoiningBackend(Backend):
    share_cuda_visible_devices = True


class SelfJoining(BackendConfig):
    """The workers make their own process group: see `Worker._join`."""

    @property
    def backend_cls(self) -> type:
        return _SelfJoiningBackend
