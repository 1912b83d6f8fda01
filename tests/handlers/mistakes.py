"""Ways to spoil a call. Each takes a call and a `random.Random`, and returns another call."""

import numpy as np

from handlers.direct import DTYPES

_INTEGERS = [0, 1, 2, 3, 7, 33, 64, 1000, 10**9, 2**31 - 1, -1, -2, -(2**31)]
_LONG_INTEGERS = [*_INTEGERS, 2**31, 2**32, 2**32 + 1, 2**40, 2**60, 2**63 - 1, -(2**63)]
_FLOATS = [0, 1, 8, -1, 0.5, 1e-40, 1e9, -1e9, 3e38, np.inf, -np.inf, np.nan]


def _change_one(call, rng, change):
    """Replaces one operand or result with the list that `change` makes of it."""
    side = rng.choice(["operands", "results"])
    buffers = list(getattr(call, side))
    if buffers:
        position = rng.randrange(len(buffers))
        buffers[position : position + 1] = change(buffers[position])
    return call._replace(**{side: tuple(buffers)})


def _change_all(call, change):
    return call._replace(
        operands=tuple(map(change, call.operands)), results=tuple(map(change, call.results))
    )


def _change_list(items, rng, new_item):
    """Replaces, inserts or removes one item."""
    items = list(items)
    position = rng.randrange(len(items) + 1)
    items[position : position + rng.choice([0, 1, 1])] = rng.choice([[], [new_item], [new_item]])
    return items


def _some_size(call, rng):
    return rng.choice([1, *(size for each in call.operands + call.results for size in each.shape)])


def _resize_everywhere(call, old, new):
    def resize(buffer):
        return buffer._replace(shape=tuple(new if size == old else size for size in buffer.shape))

    return _change_all(call, resize)


def one_shape(call, rng):
    size = rng.choice([0, 1, 2, _some_size(call, rng) + rng.choice([0, 1])])
    return _change_one(
        call, rng, lambda each: [each._replace(shape=tuple(_change_list(each.shape, rng, size)))]
    )


def one_size_slightly(call, rng):
    def nudge(buffer):
        shape = list(buffer.shape)
        if shape:
            axis = rng.randrange(len(shape))
            shape[axis] = rng.choice([0, max(shape[axis] - 1, 0), shape[axis] // 2])
        return [buffer._replace(shape=tuple(shape))]

    return _change_one(call, rng, nudge)


def one_dtype(call, rng):
    return _change_one(call, rng, lambda each: [each._replace(dtype=rng.choice(list(DTYPES)))])


def number_of_buffers(call, rng):
    return _change_one(call, rng, lambda each: rng.choice([[], [each, each]]))


def one_attribute(call, rng):
    attributes = dict(call.attributes)
    if not attributes:
        return call
    name = rng.choice(sorted(attributes))
    value = attributes.pop(name)
    if rng.random() < 0.2:  # It is missing, or of another type.
        attributes |= rng.choice([{}, {name: np.int32(1)}, {name: np.float64([1])}])
    elif np.ndim(value) > 0:
        attributes[name] = np.int64(_change_list(value, rng, rng.choice(_LONG_INTEGERS)))
    elif value.dtype == np.float64:
        attributes[name] = np.float64(rng.choice(_FLOATS))
    else:
        attributes[name] = np.int64(rng.choice(rng.choice([[0, 1, 2], _LONG_INTEGERS])))
    return call._replace(attributes=attributes)


# The buffers still agree with each other after these, so more such calls reach a kernel.


def a_size_everywhere(call, rng):
    return _resize_everywhere(call, _some_size(call, rng), rng.choice([0, 1, 2, 3, 5, 33]))


def empty_but_huge(call, rng):
    call = _resize_everywhere(call, _some_size(call, rng), 0)
    return _resize_everywhere(call, _some_size(call, rng), rng.choice([2**31, 2**40, 2**62]))


def a_dtype_everywhere(call, rng):
    new = rng.choice([np.float64, *(dtype for dtype in DTYPES if "float" in dtype.name)])
    wider = {np.dtype(np.float32): new}
    if new == np.float64 and rng.random() < 0.5:
        wider[np.dtype(np.uint32)] = np.uint64
    return _change_all(call, lambda each: each._replace(dtype=wider.get(each.dtype, each.dtype)))


def wild_values(call, rng):
    """Such as a length, a label, or a position that the forward pass saved."""
    operands = list(call.operands)
    for position, buffer in enumerate(operands):
        if buffer.values.size == 0 or rng.random() > 2 / len(operands):
            continue
        values = buffer.values.copy()
        # Saved floats may travel as integers, so every buffer of words gets both kinds.
        if values.dtype == bool:
            wild = np.array([False, True])
        elif values.itemsize == 4:
            wild = np.concatenate([np.int32(_INTEGERS), np.float32(_FLOATS).view(np.int32)])
            wild = wild.view(values.dtype)
        else:
            with np.errstate(all="ignore"):
                wild = np.array(_FLOATS).astype(values.dtype)
        start, step = rng.randrange(min(len(values), 6)), rng.choice([1, 2, 3, 7, len(values)])
        values[start::step] = rng.choice(list(wild))
        operands[position] = buffer._replace(values=values)
    return call._replace(operands=tuple(operands))


ALL = [
    one_shape,
    one_size_slightly,
    one_dtype,
    number_of_buffers,
    one_attribute,
    a_size_everywhere,
    empty_but_huge,
    a_dtype_everywhere,
    wild_values,
]
