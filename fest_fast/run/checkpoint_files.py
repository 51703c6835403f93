"""A checkpoint's files: safetensors written through torch.distributed.checkpoint, and a sealed manifest.

That library's default storage would unpickle its metadata, so its safetensors storage is used.
"""

import json
import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from ..distributed.ranks import Ranks
from ..errors import InputError, explaining, first_line
from ..model.offload import on_host
from ..model.sharding import local, sharded_like
from .atomic import sync
from .migrations import BEFORE_THE_RECORD, is_unsealed, open_unsealed

FORMAT = 2
_MANIFEST = "checkpoint.json"
_FILE_BYTES = 2**30  # a file's tensors are all on the host while it is written


class Damaged(Exception):
    pass


def own_share(tensors: dict[str, Tensor], ranks: Ranks) -> dict[str, Tensor]:
    """A rank writes its slice of each sharded tensor, and its part of those that all ranks hold."""
    shared = [name for name, tensor in tensors.items() if local(tensor) is tensor]
    mine = ranks.balance([tensors[name].nbytes for name in shared])[ranks.rank]
    others = set(shared).difference(shared[place] for place in mine)
    return {name: tensor for name, tensor in tensors.items() if name not in others}


class HostCopy:
    """Its buffers are kept, since new pages would take longer than the copy. A GPU's are pinned."""

    def __init__(self) -> None:
        self._buffers: dict[str, Tensor] = {}

    def stage(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        before, self._buffers = self._buffers, {}
        for name, tensor in tensors.items():
            values, kept = local(tensor).detach(), before.pop(name, None)
            if kept is not None and (kept.shape, kept.dtype) == (values.shape, values.dtype):
                self._buffers[name] = kept.copy_(values, non_blocking=True)
            else:
                self._buffers[name] = on_host(values, values.device) if values.is_cuda else values.clone()
        for gpu in {local(x).device for x in tensors.values() if local(x).is_cuda}:
            torch.cuda.synchronize(gpu)
        return {name: sharded_like(tensor, self._buffers[name]) for name, tensor in tensors.items()}


def write_tensors(folder: Path, share: dict[str, Tensor], ranks: Ranks) -> None:
    """Until every rank's files are written. It never uses the default process group, which may be vLLM's."""
    _allow_one_process()
    writer = _Writer(str(folder), save_distributed=True)
    with _plain_errors(), ranks.naming_a_lost_rank():
        dcp.save(share, storage_writer=writer, process_group=ranks.saving, no_dist=ranks.count == 1)


class _Writer(dcp.HuggingFaceStorageWriter):
    """The same files. torch's own makes each in memory first, and holds the GIL while it does."""

    def write_data(self, plan: Any, planner: Any) -> Any:
        files, size = defaultdict(list), 0
        for item in plan.items:
            files[size // _FILE_BYTES].append(item)
            size += item.tensor_storage_size() or 0
        for number, items in enumerate(files.values(), 1):
            name = f"shard-{plan.storage_data['shard_index']:05}-model-{number:05}-of-{len(files):05}"
            offsets = {item.index.fqn: {"saved_offsets": item.tensor_data.chunk.offsets} for item in items}
            # A copy of any that shares its memory, which safetensors would refuse.
            tensors, seen = {}, set()
            for item in items:
                tensor = planner.resolve_data(item).detach().cpu().contiguous()
                place = tensor.untyped_storage().data_ptr()
                tensors[item.index.fqn] = tensor.clone() if place in seen else tensor
                seen.add(place)
            about = {"DCP_SHARDING_INFO": json.dumps(offsets), "DCP_VERSION": "1.0", "format": "pt"}
            save_file(tensors, path := Path(self.path, f"{name}.safetensors"), about)
            sync(path)  # the first rank may be on another node
        written: Any = torch.futures.Future()
        written.set_result([])
        return written


def read_tensors(folder: Path, tensors: dict[str, Tensor]) -> None:
    """In place, however many ranks wrote them."""
    if not tensors:
        return
    _allow_one_process()
    with _plain_errors():
        dcp.load(tensors, storage_reader=dcp.HuggingFaceStorageReader(str(folder)), no_dist=True)


def require_saved(folder: Path, tensors: dict[str, Tensor]) -> None:
    found = {name: sharded_like(x, torch.zeros_like(local(x))) for name, x in tensors.items()}
    read_tensors(folder, found)
    for name, tensor in tensors.items():
        if not torch.allclose(local(found[name]), local(tensor), rtol=0, atol=0, equal_nan=True):
            raise Damaged(f"{name} is not what was saved")


def tensor_names(folder: Path) -> set[str]:
    return set(dcp.HuggingFaceStorageReader(str(folder)).read_metadata().state_dict_metadata)


def is_own(file: Path) -> bool:
    return file.name == _MANIFEST or file.suffix == ".safetensors"


def write_manifest(folder: Path, about: dict[str, Any]) -> None:
    about = {"format": FORMAT, **about, "files": _checksums(folder)}
    (folder / _MANIFEST).write_text(json.dumps(about | {"checksum": _checksum_of(about)}))


def read_manifest(folder: Path) -> dict[str, Any]:
    with explaining(_MANIFEST, kind=Damaged):
        about = json.loads((folder / _MANIFEST).read_text())
        is_later = about["format"] > FORMAT
        is_whole = is_later or is_unsealed(about) or about.pop("checksum") == _checksum_of(about)
    if is_later:
        raise InputError(f"{folder} has format {about['format']}, from a later fest-fast than this one")
    if not is_whole:
        raise Damaged(f"{_MANIFEST} does not match its checksum")
    return BEFORE_THE_RECORD | about


def require_whole(folder: Path, about: dict[str, Any]) -> None:
    with explaining("a file cannot be read", OSError, SafetensorError, kind=Damaged):
        if is_unsealed(about):
            open_unsealed(folder)
        elif (found := _checksums(folder)) != about["files"]:
            name, _ = min(found.items() ^ about["files"].items())
            raise Damaged(f"{name} {'does not match its checksum' if name in found else 'is missing'}")


def weights_checksum(weights: dict[str, Tensor]) -> int:
    total = 0
    for name in sorted(weights):
        total = zlib.crc32(weights[name].detach().cpu().float().contiguous().numpy().data, total)
    return total


def _checksums(folder: Path) -> dict[str, int]:
    def of_file(path: Path) -> int:
        total = 0
        with path.open("rb") as file:
            while piece := file.read(2**24):
                total = zlib.crc32(piece, total)
        return total

    paths = sorted(folder.glob("*.safetensors"))
    with ThreadPoolExecutor() as threads:
        return dict(zip((path.name for path in paths), threads.map(of_file, paths), strict=True))


def _checksum_of(about: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(about).encode())


def _allow_one_process() -> None:
    """For good, since the warning also comes from a thread, where `catch_warnings` is not safe."""
    warnings.filterwarnings("ignore", "torch.distributed is .*single process")


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except dcp.CheckpointException as failure:
        cause, _ = next(iter(failure.failures.values()))
        raise (OSError(first_line(cause)) if isinstance(cause, Exception) else cause) from None
