"""A simulated cuda:0 that computes on the CPU, refuses to mix places, and counts waits and launches.

A storage's place is a mark on it. One mode shows Python the simulated device, and another follows the marks
through each operator. Neither sees into a custom operator, such as the kernels', or into another thread.
"""

import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode

from fest_fast.distributed.ranks import Ranks

GPU, CPU, aten = torch.device("cuda", 0), torch.device("cpu"), torch.ops.aten
_ROOT = Path(__file__).parents[1]
_OURS = (f"{_ROOT}/fest_fast/", f"{_ROOT}/kernels/")
_ANSWERS = {Tensor.device.__get__: GPU, Tensor.is_cuda.__get__: True, Tensor.is_cpu.__get__: False}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# These give the host a value, or a shape that depends on values.
_WAITING = {aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.equal, aten.nonzero}
_WAITING |= {aten.masked_select, aten._unique2, aten.bincount}
_NO_KERNEL = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten._unsafe_view}


def _tensors(*values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(*value)


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def _place(tensor):
    """It is None for what torch's C++ made from no tensor, which would follow its neighbours."""
    return getattr(_storage(tensor), "place", None)


def _marked(result, place):
    for tensor in _tensors(result):
        if _place(tensor) is None and _storage(tensor).device == CPU:
            _storage(tensor).place = place
    return result


class SecondDevice:
    def __init__(self):
        self.waits = Counter()  # by the line of ours that made the host wait for the GPU
        self.pinned = set()  # addresses that were registered
        self.launches = Counter()  # by operator. One over a list counts once, though CUDA splits a long list
        self.written = 0  # bytes, of those operators' results

    def launch(self, operator, args, result):
        kind, results = operator.overloadpacket, list(_tensors(args[:1] if result is None else result))
        if not results or kind in _NO_KERNEL or (kind is aten.copy_ and args[0] is args[1]):
            return
        if operator.is_view and _storage(results[0]) is _storage(args[0]):  # a reshape or a cast may copy
            return
        one_by_one = kind is aten._foreach_add_ and len({x.dtype for x in _tensors(args)}) > 1  # as CUDA does
        self.launches[kind.__name__] += len(results) if one_by_one else 1
        self.written += sum(x.nbytes for x in results)

    def wait(self):
        frame = sys._getframe()
        while frame and not frame.f_code.co_filename.startswith(_OURS):
            frame = frame.f_back
        self.waits[f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else "a test"] += 1

    def transfer(self, host, non_blocking):
        storage = _storage(host)
        if not (non_blocking and (hasattr(storage, "pinned") or storage.data_ptr() in self.pinned)):
            self.wait()


class _Operators(TorchDispatchMode):
    def __init__(self, device):
        super().__init__()
        self._device = device

    def __torch_dispatch__(self, operator, _, args=(), kwargs=None):
        inputs = [(x, _place(x)) for x in _tensors(args, *(kwargs or {}).values())]
        on_gpu, on_host = any(at == GPU for _, at in inputs), [x for x, at in inputs if at == CPU]
        if on_gpu:
            self._check(operator, args, kwargs or {}, on_host)
        if operator is aten.addmm.dtype_out:  # only CUDA has it
            operator, args = aten.addmm.out, [x.to(args[3]) for x in args[:3]]
        with torch._C.DisableTorchFunction():
            result = operator(*args, **kwargs or {})
            if on_gpu:
                self._device.launch(operator, args, result)
        from_python = operator is aten.lift_fresh.default
        return _marked(result, GPU if on_gpu else CPU) if on_gpu or on_host or from_python else result

    def _check(self, operator, args, kwargs, on_host):
        kind = operator.overloadpacket
        if kind is aten.copy_ and on_host:
            self._device.transfer(on_host[0], non_blocking=args[2:] == (True,))
        elif kind in _INDEXING and _place(args[0]) != CPU:
            masks = any(index.dtype == torch.bool for index in _tensors(args[1]))
            if any(x.dim() and x is value for x in on_host for value in args[2:3]):
                raise RuntimeError(f"{operator} got tensors on both the host and the GPU")
            if masks or any(x.dim() for x in on_host):
                self._device.wait()
        elif any(x.dim() for x in on_host) and kind is not aten._has_compatible_shallow_copy_type:
            raise RuntimeError(f"{operator} got tensors on both the host and the GPU")
        elif kind._qualified_op_name.endswith("_") and next(_tensors(args)) is next(iter(on_host), None):
            raise RuntimeError(f"{operator} would write from the GPU into a number on the host")
        elif kind in _WAITING or (
            operator is aten.repeat_interleave.Tensor and not kwargs.get("output_size")
        ):
            self._device.wait()


class _Functions(TorchFunctionMode):
    def __init__(self, device):
        super().__init__()
        self._device = device

    def __torch_function__(self, function, _, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        on_gpu = bool(args) and isinstance(args[0], Tensor) and _place(args[0]) == GPU
        if on_gpu and function in _ANSWERS:
            return _ANSWERS[function]
        if on_gpu and function in (Tensor.numpy, Tensor.__array__) and not kwargs.get("force"):
            raise TypeError("a tensor on the GPU cannot become a numpy array")
        if on_gpu and function in (Tensor.tolist, Tensor.numpy):
            self._device.wait()
        if function is Tensor.reshape and _place(args[0]) is None and not _storage(args[0]).resizable():
            _marked(args[0], CPU)  # from `torch.frombuffer`, which no mode sees
        if function is Tensor.pin_memory:
            _storage(pinned := args[0].clone()).pinned = True
            return pinned
        if function in (Tensor.to, Tensor.cpu):
            return self._move(args[0], args[1:] if function is Tensor.to else (CPU,), kwargs, on_gpu)
        if function in (torch.device, torch._C._nn._parse_to) or kwargs.get("device") is None:
            result = function(*args, **kwargs)
            return _marked(result, CPU) if function in torch.utils._device._device_constructors() else result
        place = GPU if torch.device(kwargs["device"]).type == "cuda" else CPU
        result = function(*args, **kwargs | ({"device": CPU} if place == GPU else {}))
        if place == GPU and function in (torch.tensor, torch.as_tensor) and result.numel():
            self._device.wait()
        return self._copy(result, place) if _place(result) not in (None, place) else _marked(result, place)

    def _move(self, tensor, args, kwargs, on_gpu):
        copy = kwargs.pop("copy", False)
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], Tensor):
            device = _place(args[0]) or device
        if device is None or device.type == "meta" or (device.type == "cuda") == on_gpu:
            return tensor.to(None if device == GPU or on_gpu else device, dtype, copy=copy)
        self._device.transfer(tensor, non_blocking)
        return self._copy(tensor.to(dtype=dtype), CPU if on_gpu else GPU)

    def _copy(self, tensor, place):
        _storage(copy := tensor.clone()).place = place
        return copy


@contextmanager
def second_device():
    """In here, `Ranks` finds a GPU."""
    device, start, run_backward = SecondDevice(), Ranks.__init__, torch.autograd._engine_run_backward

    def start_on_the_gpu(ranks):
        start(ranks)
        ranks.device = GPU

    def backward(*args, **kwargs):
        # A mode is off inside a call that it handles, but hooks and recomputed layers need it.
        with _Functions(device):
            return run_backward(*args, **kwargs)

    runtime = SimpleNamespace(
        cudaHostRegister=lambda address, *_: device.pinned.add(address) or 0,
        cudaHostUnregister=device.pinned.remove,
    )
    stream = Mock(["wait_stream"], synchronize=device.wait)
    answers = {
        "cudart": runtime,
        "get_device_properties": SimpleNamespace(name="NVIDIA H100", total_memory=2**36, major=9, minor=0),
        "get_device_capability": (9, 0),
        "max_memory_allocated": 0,
        "reset_peak_memory_stats": None,
        "current_stream": stream,
        "stream": nullcontext(),
        "device_of": nullcontext(),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        patch.setattr(torch.accelerator, "device_index", nullcontext)
        patch.setattr(torch.cuda, "synchronize", lambda *_: device.wait())
        patch.setattr("fest_fast.model.offload._two_streams", lambda _: (stream, stream))
        patch.setattr(checkpoint, "_infer_device_type", lambda *_: "cpu")
        patch.setitem(checkpoint._allowed_determinism_checks_to_fns, "default", lambda x: {"shape": x.shape})
        patch.setattr(torch.autograd, "_engine_run_backward", backward)
        patch.setattr("fest_fast.model.weights.Generator", lambda *_: torch.Generator())
        patch.setattr(Ranks, "__init__", start_on_the_gpu)
        with _Functions(device), _Operators(device):
            yield device
