"""A GPU that is only pretended. It computes on the CPU, so nothing that runs on it is a measurement of a GPU.

It remembers which storages would be on the device. By that it refuses what torch refuses, has a limit on memory, and
counts each time that the host and the device would wait for each other.
"""

import weakref
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
import torch._dynamo
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from voxelkeep import worker
from voxelkeep.jobs import context
from voxelkeep.learning.device import Device

_HOST = torch.device("cpu")
_PASSING = {"_parse_to", "device", "_has_compatible_shallow_copy_type", "__set__"}
_INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
_READING = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "unique"}


def _tensors(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor) and not (leaf.is_meta or leaf.is_mkldnn)]


def _address(tensor):
    return tensor.untyped_storage()._cdata


class _Gradients(TorchDispatchMode):
    """Puts on the device all that a backward pass makes."""

    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return self._gpu.allocate(function(*args, **(kwargs or {})))


class PretendGpu:
    """`memory` is what it really has, and `claimed` what it says that it has. `kind` is cuda or mps."""

    def __init__(self, kind="cuda", memory=8 * 10**9, claimed=None):
        self.device = Device(torch.device(kind, 0), f"Pretend {kind}", claimed or memory, bfloat16=False)
        self.memory = memory
        self.used = self.peak = self.waits = 0
        self._sizes = {}

    def holds(self, tensor):
        return _address(tensor) in self._sizes

    def is_named_by(self, device):
        return device is not None and torch.device(device).type == self.device.torch.type

    def _free(self, address):
        self.used -= self._sizes.pop(address)

    def allocate(self, result):
        for tensor in _tensors(result):
            if self.device.torch.type == "mps" and tensor.dtype in (torch.float64, torch.complex128):
                raise TypeError("MPS has no float64")
            storage = tensor.untyped_storage()
            if self.holds(tensor):
                continue
            if self.used + storage.nbytes() > self.memory:
                raise torch.OutOfMemoryError("The pretend GPU is out of memory.")
            self._sizes[_address(tensor)] = storage.nbytes()
            weakref.finalize(storage, self._free, _address(tensor))
            self.used += storage.nbytes()
            self.peak = max(self.peak, self.used)
        return result

    @contextmanager
    def running(self):
        """Enforces the device's rules in this thread."""
        module = getattr(torch, self.device.torch.type)
        autocast = torch.autocast
        with ExitStack() as stack:
            stack.enter_context(patch.object(module, "get_rng_state", torch.get_rng_state))
            stack.enter_context(patch.object(module, "set_rng_state", torch.set_rng_state))
            stack.enter_context(
                patch.object(torch, "autocast", lambda _, *rest, **more: autocast("cpu", *rest, **more))
            )
            stack.enter_context(_Rules(self))
            yield self


class _Rules(TorchFunctionMode):
    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", "")
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in _PASSING:
            return function(*args, **kwargs)
        if name in ("to", "cpu") and not args[0].is_meta:
            return self._move(name, *args, **kwargs)
        if name == "__deepcopy__":
            copy = function(*args, **kwargs)
            return self._gpu.allocate(copy) if self._gpu.holds(args[0]) else copy
        return self._compute(function, name, args, kwargs)

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if name in ("device", "is_cpu") and not tensor.is_meta and self._gpu.holds(tensor):
            return self._gpu.device.torch if name == "device" else False
        return getter(tensor)

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        gpu = self._gpu
        device, dtype, is_non_blocking, _ = (_HOST, None, False, None)
        if name == "to":
            device, dtype, is_non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], Tensor) and gpu.holds(args[0]):
            device = gpu.device.torch
        ends_there = gpu.holds(tensor) if device is None else gpu.is_named_by(device)
        crosses = ends_there != gpu.holds(tensor)
        if crosses and is_non_blocking:
            raise RuntimeError("A copy that does not block may read a temporary that has been freed.")
        gpu.waits += crosses
        moved = tensor.to(dtype or tensor.dtype, copy=copy or crosses)
        return gpu.allocate(moved) if ends_there else moved

    def _refuse_mixing(self, name, args, kwargs):
        holds = self._gpu.holds
        operands = _tensors(args, kwargs)
        if name in _INDEXING and holds(args[0]):  # The host may index the device, but not the other way round.
            self._gpu.waits += any(not holds(index) or index.dtype == torch.bool for index in _tensors(args[1]))
            operands = _tensors(args[0], args[2:])
        writes_to_the_first = name.endswith("_") and not name.endswith("__")
        on_host = [each for each in operands if not holds(each)]
        if any(each.dim() or (writes_to_the_first and each is operands[0]) for each in on_host):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}.")

    def _compute(self, function, name, args, kwargs):
        gpu = self._gpu
        asked = kwargs.get("device")
        is_there = any(gpu.holds(tensor) for tensor in _tensors(args, kwargs))
        if is_there and name in ("numpy", "__array__"):
            raise TypeError("A tensor on the device cannot become a NumPy array.")
        if name == "copy_":
            gpu.waits += gpu.holds(args[0]) != gpu.holds(args[1])
            return function(*args, **kwargs)
        if is_there:
            self._refuse_mixing(name, args, kwargs)
            gpu.waits += name in _READING
        if gpu.is_named_by(asked):
            if kwargs.get("generator") is not None:
                raise RuntimeError("A generator of the host cannot fill a tensor on the device.")
            gpu.waits += name in ("tensor", "as_tensor")
            return gpu.allocate(function(*args, **kwargs | {"device": _HOST}))
        if not is_there or asked is not None:
            return function(*args, **kwargs)
        if name == "backward":
            with _Gradients(gpu):
                return function(*args, **kwargs)
        return gpu.allocate(function(*args, **kwargs))


def run_jobs_on(gpu, monkeypatch):
    """Has the worker's jobs find the pretend GPU."""
    run_job = worker.run_job

    def run_under_its_rules(lease, progress):
        with gpu.running():
            run_job(lease, progress)

    monkeypatch.setattr(context, "choose_device", lambda: gpu.device)
    monkeypatch.setattr(worker, "run_job", run_under_its_rules)
    return gpu
