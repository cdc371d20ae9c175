"""What the machine can do, and this process's place in a job of several."""

import os
from typing import Any

import torch


def fastest_precision(accelerator: str) -> str:
    """bf16 only where the hardware has it: emulated, it is slower than float32."""
    if accelerator != "cpu" and torch.cuda.is_available():
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return "bf16-mixed" if native else "32-true"


def is_distributed(trainer: dict[str, Any]) -> bool:
    devices = trainer.get("devices", 1)
    if devices in ("auto", -1):
        devices = torch.cuda.device_count()
    several = len(devices) > 1 if isinstance(devices, list) else devices > 1
    return several or trainer.get("num_nodes", 1) > 1 or str(trainer.get("strategy")).startswith("ddp")


def is_follower(trainer: dict[str, Any]) -> bool:
    """Of the processes that train one model, all but the first only follow: they score and write nothing."""
    ranks = (os.environ.get(name, "0") for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))
    return is_distributed(trainer) and any(rank != "0" for rank in ranks)
