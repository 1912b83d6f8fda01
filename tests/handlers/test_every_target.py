"""No call may crash a handler or make it leave its buffers. A target needs only its op's table.

The sanitizers see most of such faults. If one ends the process, `pytest -s` shows the last call.
"""

import random
import re

import jax
import numpy as np
import pytest
from harness import CPU_MODULE, assert_same_bits

from handlers import direct, mistakes
from handlers.calls import valid_calls

pytestmark = [pytest.mark.boundary, pytest.mark.parametrize("target", sorted(CPU_MODULE.targets))]

SPOILT_CALLS = 400  # Of each target.
WILD_RUNS = 8  # Of each valid call.
MOST_ELEMENTS = 50_000


def test_the_tables_call_it_validly(target):
    assert target in valid_calls("cpu"), "no op in a table.py calls this target"
    for call in valid_calls("cpu")[target]:
        direct.run(call)


def with_each_buffer_changed(call, change):
    for side in ("operands", "results"):
        buffers = getattr(call, side)
        for i, buffer in enumerate(buffers):
            yield call._replace(**{side: (*buffers[:i], *change(buffer), *buffers[i + 1 :])})


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda each: [each._replace(dtype=np.int16)], id="dtype"),
        pytest.param(lambda each: [each._replace(shape=(3, *each.shape))], id="rank"),
        pytest.param(lambda each: [each] * 4, id="count"),
    ],
)
def test_every_buffer_is_checked(target, change):
    for valid in valid_calls("cpu")[target]:
        for call in with_each_buffer_changed(valid, change):
            print(call)
            with pytest.raises(direct.Refused, match=r"operand|result|attribute"):
                direct.run(call)


def test_a_spoilt_call_is_refused_by_name_or_stays_in_its_buffers(target):
    rng = random.Random(target)
    accepted = refused = 0
    while accepted + refused < SPOILT_CALLS:
        call = rng.choice(valid_calls("cpu")[target])
        for mistake in rng.choices(mistakes.ALL, k=rng.choice([1, 1, 2, 3])):
            call = mistake(call, rng)
        if max((each.size for each in call.operands + call.results), default=0) > MOST_ELEMENTS:
            continue
        print(call)
        try:
            direct.run(call)
            accepted += 1
        except direct.Refused as error:
            assert re.match(f"jax_miops: {target}: .*(operand|result|attribute)", str(error))
            refused += 1
    assert min(accepted, refused) > SPOILT_CALLS / 20


def test_wild_values_leave_no_trace(target):
    """This one goes through XLA, so that it runs on a real GPU too."""
    rng = random.Random(target)
    for call in valid_calls(jax.default_backend())[target]:
        print(call)
        run = call.compile()
        before = run(call.operands)[0]
        for _ in range(WILD_RUNS):
            run(mistakes.wild_values(call, rng).operands)
        assert_same_bits(run(call.operands)[0], before)
