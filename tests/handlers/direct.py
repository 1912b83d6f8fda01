"""Calls a handler of the CPU module as XLA does, but with nothing to compile.

The structs are those of xla/ffi/api/c_api.h, up to the last field that our handlers use.
"""

import ctypes
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p

import jax.numpy as jnp
import numpy as np
from harness import CPU_MODULE

from jax_miops._core import native

# XLA's numbers.
DTYPES = {
    np.dtype(dtype): code
    for dtype, code in [
        *[("bool", 1), ("int8", 2), ("int16", 3), ("int32", 4), ("int64", 5)],
        *[("uint8", 6), ("uint32", 8), ("uint64", 9), ("complex64", 15), (jnp.int4, 21)],
        *[("float16", 10), ("float32", 11), ("float64", 12), (jnp.bfloat16, 16)],
    ]
}
_BUFFER = 1
_ARRAY_ATTRIBUTE, _SCALAR_ATTRIBUTE = 1, 3
_EXECUTE = 3
_INVALID_ARGUMENT = 3

_FENCE = np.full(64, 0xA5, np.uint8)  # On each side of a buffer.


class Refused(Exception):
    """The handler reported an invalid argument."""


def _struct(**fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


def _sized_struct(**fields):
    return _struct(struct_size=c_size_t, extensions=c_void_p, **fields)


def _new(struct, **fields):
    return struct(struct_size=ctypes.sizeof(struct), **fields)


def _function_of(**arguments):
    return ctypes.CFUNCTYPE(c_void_p, ctypes.POINTER(_sized_struct(**arguments)))


_CreateError = _function_of(message=c_char_p, code=c_int)
_CountThreads = _function_of(context=c_void_p, count=ctypes.POINTER(c_int64))
_Api = _sized_struct(
    version=_sized_struct(major=c_int, minor=c_int),
    internal=c_void_p,
    create_error=_CreateError,
    unused=c_void_p * 11,
    count_threads=_CountThreads,
)
FfiBuffer = _sized_struct(dtype=c_int, data=c_void_p, rank=c_int64, sizes=c_void_p)
_Buffers = _sized_struct(count=c_int64, kinds=c_void_p, buffers=c_void_p)
_Name = _struct(text=c_char_p, length=c_size_t)
_Scalar = _struct(dtype=c_int, data=c_void_p)
_Vector = _struct(dtype=c_int, length=c_size_t, data=c_void_p)
_Attributes = _sized_struct(count=c_int64, kinds=c_void_p, names=c_void_p, values=c_void_p)
_Frame = _sized_struct(
    api=c_void_p,
    context=c_void_p,
    stage=c_int,
    operands=_Buffers,
    results=_Buffers,
    attributes=_Attributes,
    future=c_void_p,
)

Handler = ctypes.CFUNCTYPE(c_void_p, ctypes.POINTER(_Frame))
_open_capsule = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def handler_of(module, target):
    native.require_built(target)
    return Handler(_open_capsule(module.targets[target], None))


class _Memory:
    """Keeps alive whatever a frame points to."""

    def __init__(self):
        self.kept = []

    def address(self, thing):
        self.kept.append(thing)
        return thing.ctypes.data if isinstance(thing, np.ndarray) else ctypes.addressof(thing)

    def addresses(self, things):
        return self.address(np.array([self.address(thing) for thing in things], np.uintp))

    def buffers(self, buffers, storages):
        structs = [
            _new(
                FfiBuffer,
                dtype=DTYPES[np.dtype(buffer.dtype)],
                data=self.address(_inside(storage)),
                rank=len(buffer.shape),
                sizes=self.address(np.array(buffer.shape, np.int64)),
            )
            for buffer, storage in zip(buffers, storages, strict=True)
        ]
        kinds = self.address(np.full(len(structs), _BUFFER, np.intc))
        return _new(_Buffers, count=len(structs), kinds=kinds, buffers=self.addresses(structs))

    def attributes(self, attributes):
        kinds, names, values = [], [], []
        for name in sorted(attributes):
            value = np.array(attributes[name])
            names.append(_Name(name.encode(), len(name)))
            if value.ndim == 0:
                kinds.append(_SCALAR_ATTRIBUTE)
                values.append(_Scalar(DTYPES[value.dtype], self.address(value)))
            else:
                kinds.append(_ARRAY_ATTRIBUTE)
                values.append(_Vector(DTYPES[value.dtype], len(value), self.address(value)))
        return _new(
            _Attributes,
            count=len(names),
            kinds=self.address(np.array(kinds, np.intc)),
            names=self.addresses(names),
            values=self.addresses(values),
        )


def _fenced(buffer):
    return np.concatenate([_FENCE, buffer.flat().view(np.uint8), _FENCE])


def _inside(storage):
    return storage[len(_FENCE) : -len(_FENCE)]


def run(call):
    """Returns the results, flat. Checks that the handler wrote neither operands nor fences."""
    errors = []

    def create_error(arguments):
        errors.append((arguments[0].code, arguments[0].message.decode()))
        return len(errors)  # Stands for a pointer.

    def count_threads(arguments):
        arguments[0].count[0] = 1

    operands, results = [*map(_fenced, call.operands)], [*map(_fenced, call.results)]
    operands_before = [storage.tobytes() for storage in operands]
    memory = _Memory()
    api = _Api(create_error=_CreateError(create_error), count_threads=_CountThreads(count_threads))
    frame = _Frame(
        struct_size=_Frame.future.offset,  # XLA does not count that field.
        api=memory.address(api),
        stage=_EXECUTE,
        operands=memory.buffers(call.operands, operands),
        results=memory.buffers(call.results, results),
        attributes=memory.attributes(call.attributes),
    )
    failed = handler_of(CPU_MODULE, call.target)(frame)

    assert [storage.tobytes() for storage in operands] == operands_before, call
    for storage in results:
        assert bytes(storage[: len(_FENCE)]) == bytes(storage[-len(_FENCE) :]) == bytes(_FENCE), (
            call
        )
    if failed:
        code, message = errors[-1]
        assert code == _INVALID_ARGUMENT, (message, call)
        raise Refused(message)
    return [
        _inside(each).view(buffer.dtype) for each, buffer in zip(results, call.results, strict=True)
    ]
