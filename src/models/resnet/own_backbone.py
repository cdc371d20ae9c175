"""A user's own module as plain values, so that a saved model opens without its class and runs no code."""

import io
import logging
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import CytolabError
from .backbones import first_line, name_of

# One error line says why an export fails.
logging.getLogger("torch.fx.experimental.symbolic_shapes").addFilter(lambda record: record.levelno != logging.WARNING)

_ARITHMETIC = {"getitem", "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg", "eq", "ge", "le", "gt", "lt"}
_TOUCHES_FILES = re.compile(r"file|save|load|print")
_NAMED = torch.dtype | torch.layout | torch.memory_format


def to_graph(module: nn.Module, size: int) -> dict[str, Any]:
    """The operations of `module` in eval mode, which `Replay` runs. Its `state_dict` is not included."""
    state = module.state_dict()
    device = next((tensor.device for tensor in state.values()), None)
    with evaluating(module), redirect_stderr(io.StringIO()):  # a failing export prints its whole graph
        example = torch.zeros(2, 3, size, size, device=device)
        program = torch.export.export(module, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
        if any(node.op == "get_attr" for node in program.graph.nodes):  # a block under no_grad or autocast
            program = program.run_decompositions({})
    signature, parameters = program.graph_signature, dict(module.named_parameters(remove_duplicate=False))
    sources = {spec.arg.name: spec.target for spec in signature.input_specs if spec.target}
    return {
        "input": signature.user_inputs[0],
        "output": signature.user_outputs[0],
        "state": {key: _plain([list(value.shape), value.dtype, key in parameters]) for key, value in state.items()},
        "reads": {name: key for name, key in sources.items() if key in state},
        "constants": {name: program.constants[key] for name, key in sources.items() if key not in state},
        "steps": [
            [node.name, _operator_name(node.target), _plain(node.args), list(map(_plain, node.kwargs.items()))]
            for node in program.graph.nodes
            if node.op == "call_function" and "_assert_tensor_metadata" not in str(node.target)  # it names a device
        ],
    }


def check_saveable(module: nn.Module, size: int) -> None:
    """Before training, so that nobody finds out after it."""
    try:
        replay = Replay(to_graph(module, size))
        replay.load_state_dict(module.state_dict())
        with evaluating(module):
            for count in (1, 3):
                images = torch.randn(count, 3, size, size, generator=torch.Generator().manual_seed(0))
                if not torch.allclose(replay(images.clone()), module(images), 1e-3, 1e-3):
                    raise ValueError("its answers in eval mode are random, or depend on the batch")
    except Exception as error:  # from the user's code or the exporter
        raise CytolabError(
            f"{name_of(module)} cannot be saved without its code ({first_line(error)}); make it pass torch.export: "
            "write x.shape[0] for len(x), and use no loop over the batch and no branch on a tensor's values"
        ) from error


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, training in modes.items():
            part.training = training


class Replay(nn.Module):
    """Runs a graph of `to_graph`, on any device. Its `state_dict` has the keys of the original's."""

    def __init__(self, graph: dict[str, Any]) -> None:
        super().__init__()
        # Underscores keep these apart from the names of the user's layers.
        self._graph, self._step, self._constants = graph, _Step(), nn.Module()
        for key, (shape, dtype, learnt) in graph["state"].items():
            *path, leaf = key.split(".")
            owner: Any = self
            for name in path:
                if not hasattr(owner, name):
                    owner.add_module(name, nn.Module())
                owner = getattr(owner, name)
            tensor = torch.zeros(shape, dtype=_named(dtype["torch"]))
            setattr(owner, leaf, nn.Parameter(tensor, tensor.is_floating_point()) if learnt else nn.Buffer(tensor))
        for name, tensor in graph["constants"].items():
            self._constants.register_buffer(name, tensor, persistent=False)
        last_uses: dict[str, int] = {}
        for place, (_, name, arguments, options) in enumerate(graph["steps"]):
            _operator(name)
            last_uses |= dict.fromkeys(_values_in([arguments, options]), place)
        self._last_uses = last_uses | {graph["output"]: -1}

    def forward(self, images: Tensor) -> Tensor:
        tensors = dict(self.named_parameters()) | dict(self.named_buffers())
        values = {name: tensors[key] for name, key in self._graph["reads"].items()}
        values |= dict(self._constants.named_buffers(remove_duplicate=False)) | {self._graph["input"]: images}

        def real(item: Any) -> Any:
            match item:
                case list():
                    return [real(part) for part in item]
                case {"value": name}:
                    return values[name]
                case {"torch": name}:
                    return images.device if name == "device" else _named(name)
            return item

        for place, (result, name, arguments, options) in enumerate(self._graph["steps"]):
            values[result] = self._step(_operator(name), *real(arguments), **dict(real(options)))
            for used in _values_in([arguments, options]):
                if self._last_uses[used] == place:
                    values.pop(used, None)
        return values[self._graph["output"]]


class _Step(nn.Module):
    """A module, so that Grad-CAM's hooks see each operation."""

    def forward(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return function(*arguments, **options)


def _plain(argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return [_plain(item) for item in argument]
    if isinstance(argument, torch.fx.Node):
        return {"value": argument.name}
    if isinstance(argument, torch.device | _NAMED):
        return {"torch": "device" if isinstance(argument, torch.device) else str(argument).removeprefix("torch.")}
    return argument


def _values_in(argument: Any) -> list[str]:
    if isinstance(argument, list):
        return [name for item in argument for name in _values_in(item)]
    return [argument["value"]] if isinstance(argument, dict) and "value" in argument else []


def _named(name: str) -> Any:
    if not isinstance(found := vars(torch).get(name), _NAMED):
        raise CytolabError(f"the backbone uses torch.{name}, which is no type of tensor; train the model again")
    return found


def _operator_name(target: Any) -> str:
    return next((name for name in _ARITHMETIC if getattr(operator, name) is target), str(target))


def _operator(name: str) -> Callable[..., Any]:
    if name in _ARITHMETIC:
        return getattr(operator, name)
    if (parts := re.fullmatch(r"aten\.(\w+)\.(\w+)", name)) and not _TOUCHES_FILES.search(name):
        family: Any = getattr(torch.ops.aten, parts[1], None)
        if hasattr(family, "overloads") and parts[2] in family.overloads():
            return getattr(family, parts[2])
    raise CytolabError(f"the backbone calls {name}, which a saved model may not; use only PyTorch's tensor operators")
