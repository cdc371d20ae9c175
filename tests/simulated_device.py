"""A stand-in for a GPU, so that device paths are tested on any machine.

Its tensors carry the label "meta" and hold real values. Like CUDA's, they refuse to mix with CPU tensors and to become
arrays. The device exists only in the test's own thread, and a tensor that is pickled comes back on the CPU.

    def test_it(simulated_device, simulator):
        simulator.float64 = False  # as on Apple's MPS
        model.to(simulated_device)(x.to(simulated_device))
        assert simulator.synchronisations.total() == 0
"""

from collections import Counter

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
DEVICE, CPU = torch.device("meta"), torch.device("cpu")
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_WAITING = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_meta = False  # or `load_state_dict` would take it to be empty

    def __new__(cls, held):
        with torch.inference_mode(held.is_inference()):
            layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
            tensor = cls._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError("a tensor of the simulated device was used outside its test, or in another thread")

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert a device tensor to numpy. Use Tensor.cpu() to copy it to host memory first.")
        return self.detach().cpu().numpy()

    def __repr__(self):
        return f"DeviceTensor({self.held})"

    def __format__(self, specification):
        return format(self.detach().cpu(), specification)

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy


class Simulator(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.float64 = True
        """Set it to False to refuse float64."""
        self.synchronisations = Counter()
        """How often each operation made the host wait for the device."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        leaves = tree_leaves((args, kwargs))
        inputs = {id(leaf.held): leaf for leaf in leaves if isinstance(leaf, DeviceTensor)}
        places = [leaf.type for leaf in leaves if isinstance(leaf, torch.device)]
        if not inputs and DEVICE.type not in places:
            return func(*args, **kwargs)
        if _is_composite(func):  # inference mode hands these over whole
            with self:
                return func._op_dk(torch.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        _refuse_mixing(func, args, leaves)
        leaving = CPU.type in places or (func is aten.copy_.default and not isinstance(args[0], DeviceTensor))
        if (leaving and func.overloadpacket in (aten._to_copy, aten.copy_)) or _waits(func, args, kwargs):
            self.synchronisations[func.overloadpacket.__name__] += 1
        result = func(*tree_map(_on_host, args), **tree_map(_on_host, kwargs))
        return result if leaving else tree_map(lambda value: self._on_device(value, inputs), result)

    def _on_device(self, value, inputs):
        if not isinstance(value, torch.Tensor):
            return value
        if value.dtype == torch.float64 and not self.float64:
            raise TypeError("Cannot convert a Tensor to float64 dtype as this device doesn't support float64.")
        if (tensor := inputs.get(id(value))) is None:
            return DeviceTensor(value)
        if (tensor.shape, tensor.stride()) != (value.shape, value.stride()):  # as after `squeeze_`, or `out=`
            with torch._C._DisableTorchDispatch():
                tensor.set_(torch.UntypedStorage(value.untyped_storage().nbytes(), device=DEVICE))
                tensor.as_strided_(value.shape, value.stride(), value.storage_offset())
        return tensor


class _PythonValues(TorchFunctionMode):
    """Torch drops the values of lists and numbers bound for "meta" before any dispatch, so they go by the CPU."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        owned = bool(args) and isinstance(args[0], DeviceTensor)
        if func is torch.Tensor.new_tensor and owned:
            func, args, kwargs = torch.tensor, args[1:], {"dtype": args[0].dtype, "device": DEVICE} | kwargs
        if func in (torch.tensor, torch.as_tensor, torch.asarray) and not isinstance(args[0], torch.Tensor):
            if torch.device(kwargs.get("device") or CPU).type == DEVICE.type:
                made = func(*args, **kwargs | {"device": CPU})
                return made.detach().to(DEVICE).requires_grad_(made.requires_grad)
        elif func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and owned:
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(_index_tensor(part) for part in index)
            values = [v if isinstance(v, torch.Tensor) else torch.tensor(v, dtype=args[0].dtype) for v in args[2:]]
            args = (args[0], index, *values)
        return func(*args, **kwargs)


def _is_composite(func):
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return has_kernel(func.name(), "CompositeImplicitAutograd") and not has_kernel(func.name(), "CPU")


def _index_tensor(part):
    if isinstance(part, torch.Tensor) or not hasattr(part, "__len__"):
        return part
    return torch.as_tensor(part, dtype=None if len(part) else torch.long)


def _on_host(value):
    if isinstance(value, torch.device):
        return CPU
    return value.held if isinstance(value, DeviceTensor) else value


def _refuse_mixing(func, args, leaves):
    if func.overloadpacket in (aten.copy_, aten._to_copy) or func.name().endswith("_like"):
        return
    if func.overloadpacket in _INDEXING:  # a device tensor takes indices from the host, but not the other way round
        leaves = [args[0], *args[2:]]
    written = args[0] if func._schema.is_mutable and args else None
    for leaf in leaves:
        if isinstance(leaf, torch.Tensor) and not isinstance(leaf, DeviceTensor) and (leaf.ndim or leaf is written):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {func} got one on {leaf.device}")


def _waits(func, args, kwargs):
    if func.overloadpacket in _INDEXING:
        return any(isinstance(index, DeviceTensor) and index.dtype == torch.bool for index in args[1])
    return bool(_WAITING & set(func.tags)) and kwargs.get("output_size") is None


@pytest.fixture
def simulator():
    """The switch for float64, and the count of synchronisations."""
    swapping = torch.__future__.get_swap_module_params_on_conversion()
    torch.__future__.set_swap_module_params_on_conversion(True)  # so that `Module.to` keeps each parameter's identity
    try:
        with _PythonValues(), Simulator() as mode:
            yield mode
    finally:
        torch.__future__.set_swap_module_params_on_conversion(swapping)


@pytest.fixture
def simulated_device(simulator):
    return DEVICE
