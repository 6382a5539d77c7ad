"""DeepSpeed's config, from a layout."""

from typing import Any

from whisper_ray.planner.layout import BUCKET_ELEMENTS, GROUP_ELEMENTS, LIVE_ELEMENTS, Layout


def deepspeed_config(layout: Layout, max_grad_norm: float) -> dict[str, Any]:
    stage, precision = layout.stage, layout.precision
    zero: dict[str, Any] = {
        "stage": stage,
        "overlap_comm": stage >= 2 and layout.device == "cuda",  # stage 1 reduces only at the end
        "reduce_bucket_size": BUCKET_ELEMENTS,
        "allgather_bucket_size": BUCKET_ELEMENTS,
        "sub_group_size": GROUP_ELEMENTS,
        "stage3_max_live_parameters": LIVE_ELEMENTS,
        "stage3_max_reuse_distance": LIVE_ELEMENTS,
    }
    host = {"device": "cpu", "pin_memory": layout.pinned}
    if layout.offload != "none":
        zero["offload_optimizer"] = host
    if layout.offload == "all":
        zero["offload_param"] = host
    settings: dict[str, Any] = {
        "train_micro_batch_size_per_gpu": 1,  # required, and unused
        "managed_gradient_accumulation": False,  # the number of passes varies between updates
        "gradient_clipping": max_grad_norm,
        "zero_optimization": zero,
        "zero_force_ds_cpu_optimizer": False,
        "timers": {"throughput": {"enabled": False}},  # it waits for the card in every pass
    }
    if precision == "bf16":  # half-precision weights, and sharded fp32 masters
        settings["bf16"] = {"enabled": True}
    elif precision == "fp16":  # and a loss scale that moves as stage 0's does
        settings["fp16"] = {"enabled": True, "hysteresis": 1, "loss_scale_window": 2000}
    return settings
