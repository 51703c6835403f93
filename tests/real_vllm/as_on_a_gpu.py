"""Makes vLLM's CPU worker treat its process as the GPU worker does, by vLLM's own functions where it has any.

Import it after `vllm_on_cpu`.
"""

import os

import torch
import torch.distributed as dist
from vllm.utils import jit_monitor
from vllm.utils.gc_utils import freeze_gc_heap
from vllm.utils.torch_utils import set_random_seed, set_torch_threads_for_runtime
from vllm.v1.worker.cpu_worker import CPUWorker

_init_device, _warm_up, _shutdown = (
    CPUWorker.init_device,
    CPUWorker.compile_or_warm_up_model,
    CPUWorker.shutdown,
)


def has_expandable_segments():
    return "expandable_segments:True" in torch._C._accelerator_getAllocatorSettings()


def init_device(worker):
    assert not has_expandable_segments()
    if not dist.is_initialized():  # like NCCL's, it takes no tensor on the CPU
        dist.init_process_group("cuda:gloo", store=dist.HashStore(), rank=0, world_size=1)
    os.environ.pop("NCCL_ASYNC_ERROR_HANDLING", None)
    set_num_threads = torch.set_num_threads
    _init_device(worker)
    torch.set_num_threads = set_num_threads  # only the CPU worker disables it
    worker.asleep = set()


def warm_up(worker):
    set_torch_threads_for_runtime()
    result = _warm_up(worker)
    set_random_seed(worker.model_config.seed)
    jit_monitor.activate()
    freeze_gc_heap()
    return result


@torch.inference_mode()
def sleep(worker, level):
    """The weights are lost, unless the test wants them stale."""
    assert not worker.asleep or worker.asleep == {"kv_cache"}
    worker.asleep = {"weights", "kv_cache"}
    for parameter in worker.get_model().parameters() if os.environ.get("FAULT") != "stale" else ():
        parameter.zero_()


def wake_up(worker, tags=None):
    assert not has_expandable_segments()
    worker.asleep -= set(tags or worker.asleep)


def shutdown(worker):
    assert not worker.asleep, "its memory is unmapped twice"
    _shutdown(worker)


CPUWorker.init_device, CPUWorker.compile_or_warm_up_model = init_device, warm_up
CPUWorker.sleep, CPUWorker.wake_up, CPUWorker.shutdown = sleep, wake_up, shutdown
