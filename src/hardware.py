"""What the machine can do, and this process's place in a job of several."""

import os
from typing import Any

import torch

from .errors import CytolabError


def fastest_precision(accelerator: str) -> str:
    """bf16 only where the hardware has it: emulated, it is slower than float32."""
    if accelerator != "cpu" and torch.cuda.is_available():
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    abilities = torch.cpu.get_capabilities()
    return "bf16-mixed" if abilities.get("avx512_bf16") or abilities.get("amx_bf16") else "32-true"


def fastest_type(device: torch.device) -> torch.dtype:
    """For prediction. On a GPU, half precision keeps more digits than bf16."""
    if device.type != "cpu":
        return torch.float16
    return torch.bfloat16 if fastest_precision("cpu") == "bf16-mixed" else torch.float32


def device_count(devices: Any) -> int:
    """As Lightning reads it: a count, a list of devices, "0,1", or all."""
    if isinstance(devices, list):
        return len(devices)
    text = str(devices).strip()
    if text in ("auto", "-1"):
        return torch.cuda.device_count()
    numbers = [part.strip() for part in text.split(",") if part.strip()]
    if not numbers or not all(number.isdigit() for number in numbers):
        raise CytolabError(f"trainer.devices is '{devices}'; set it to a count, a list such as [0,1], or auto")
    return len(numbers) if "," in text else int(text)


def is_distributed(trainer: dict[str, Any]) -> bool:
    several = device_count(trainer.get("devices") or 1) > 1 or (trainer.get("num_nodes") or 1) > 1
    return several or str(trainer.get("strategy")).startswith("ddp")


def is_follower(trainer: dict[str, Any]) -> bool:
    """Of the processes that train one model, all but the first only follow: they score and write nothing."""
    ranks = (os.environ.get(name, "0") for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))
    return is_distributed(trainer) and any(rank != "0" for rank in ranks)


def started_as_slurm_tasks() -> bool:
    """A job of one task starts a process for each GPU itself, as it would outside SLURM."""
    return int(os.environ.get("SLURM_NTASKS", 1)) > 1


def best_device(accelerator: str | None = None) -> torch.device:
    accelerator = accelerator or "auto"
    cuda = ["cuda"] if torch.cuda.is_available() else []
    mps = ["mps"] if torch.backends.mps.is_available() else []
    found = {"auto": [*cuda, *mps, "cpu"], "cpu": ["cpu"], "gpu": cuda + mps, "cuda": cuda, "mps": mps}
    if accelerator not in found:
        raise CytolabError(f"accelerator is {accelerator!r}; set it to one of {', '.join(found)}")
    if not found[accelerator]:
        raise CytolabError(
            f"accelerator is {accelerator}, but PyTorch finds no such device here; set it to auto or cpu"
        )
    return torch.device(found[accelerator][0])
