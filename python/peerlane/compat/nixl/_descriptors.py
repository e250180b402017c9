"""Descriptor lists and id lists, from the forms in which callers give them."""

import logging
import sys
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.signedinteger[Any]]

log = logging.getLogger("peerlane")


class nixl_mem_t(IntEnum):
    DRAM_SEG = 0
    VRAM_SEG = 1
    BLK_SEG = 2
    OBJ_SEG = 3
    FILE_SEG = 4


MEMORY_TYPES = {
    "DRAM": nixl_mem_t.DRAM_SEG,
    "cpu": nixl_mem_t.DRAM_SEG,
    "VRAM": nixl_mem_t.VRAM_SEG,
    "cuda": nixl_mem_t.VRAM_SEG,
    "BLOCK": nixl_mem_t.BLK_SEG,
    "OBJ": nixl_mem_t.OBJ_SEG,
    "FILE": nixl_mem_t.FILE_SEG,
}


@dataclass(frozen=True, eq=False)
class DescriptorList:
    tuple_size: ClassVar[int]

    memory: nixl_mem_t
    table: Integers  # A row for each descriptor: address, length and device.

    def getType(self) -> nixl_mem_t:
        return self.memory

    def descCount(self) -> int:
        return len(self.table)


class nixlXferDList(DescriptorList):
    tuple_size = 3


class nixlRegDList(DescriptorList):
    tuple_size = 4  # The last is of use only to storage back ends.


List = TypeVar("List", bound=DescriptorList)


def to_list(kind: type[List], descs: Any, mem_type: str | None) -> List | None:
    """As in NIXL, a form that is not understood gives `None`, and is logged."""
    if isinstance(descs, kind):
        return descs
    if not isinstance(descs, DescriptorList):
        first = descs[0]
        if _is_tensor(first):
            return _from_tensors(kind, [descs] if _is_tensor(descs) else descs)
        if mem_type is not None and isinstance(first, tuple) and len(first) == kind.tuple_size:
            return kind(MEMORY_TYPES[mem_type], _from_tuples(descs, kind.tuple_size))
        if mem_type is not None and isinstance(descs, np.ndarray) and descs.shape[1:] == (3,):
            return kind(MEMORY_TYPES[mem_type], from_array(descs))
    log.error(_forms_of(kind))
    return None


def required(kind: type[List], descs: object) -> List:
    if not isinstance(descs, kind):
        raise TypeError(f"expected a {kind.__name__}, not {type(descs).__name__}: {_forms_of(kind)}")
    return descs


def from_array(descs: NDArray[Any]) -> Integers:
    if descs.dtype not in (np.uint64, np.int64):
        raise ValueError(f"an array of descriptors must be of uint64 or int64, not {descs.dtype}")
    return descs.astype(np.int64)


def to_ids(indices: Any) -> Integers:
    """The arrays that engines pass are not copied."""
    if not isinstance(indices, np.ndarray):
        ids = np.array(indices)
        if ids.ndim != 1 or (ids.size and (ids.dtype.kind not in "iu" or ids.max() >= 2**31)):
            raise RuntimeError("a list of descriptor ids must hold integers of 32 bits")
        return ids.astype(np.int64)
    if indices.ndim != 1:
        raise ValueError(f"an array of descriptor ids must have one axis, not {indices.ndim}")
    return indices if indices.dtype in (np.int32, np.int64) else indices.astype(np.int64)


def _forms_of(kind: type[DescriptorList]) -> str:
    return (
        f"a {kind.__name__} takes contiguous PyTorch tensors of one device, "
        f"or a memory type with an Nx3 array or with tuples of {kind.tuple_size}"
    )


def _is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _from_tensors(kind: type[List], tensors: Any) -> List | None:
    device = tensors[0].device
    if not all(tensor.device == device and tensor.is_contiguous() for tensor in tensors):
        log.error("the tensors of a %s must be contiguous, and on one device", kind.__name__)
        return None
    table = np.array([(tensor.data_ptr(), tensor.nbytes, device.index or 0) for tensor in tensors], np.int64)
    return kind(MEMORY_TYPES["DRAM" if device.type == "cpu" else "VRAM"], table)


def _from_tuples(descs: Any, size: int) -> Integers:
    if any(len(desc) != size for desc in descs):
        raise ValueError(f"every descriptor must be a tuple of {size}")
    table = np.array([desc[:3] for desc in descs], dtype=object)
    if not all(isinstance(value, int | np.integer) and 0 <= value < 2**63 for value in table.flat):
        raise RuntimeError("a descriptor's address, length and device must be integers of zero or more")
    return table.astype(np.int64)
