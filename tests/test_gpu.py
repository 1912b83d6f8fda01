"""How the ops sit inside XLA's GPU runtime."""

import os
import re

import jax
import jax.extend.backend
import pytest
from harness import ROOT, python, targets_in
from op_table import OPS

pytestmark = pytest.mark.skipif(jax.default_backend() == "cpu", reason="needs a GPU")


def run_with_ops(script, **env):
    path = os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    return python("-c", script, env={"PYTHONPATH": path, **env}).stdout


STEP = """
import jax, jax_miops, op_table
ops = list(op_table.OPS.values())
step = jax.jit(lambda inputs: [op.with_gradient(jax_miops, *x) for op, x in zip(ops, inputs)])
"""

PROFILE = """
import glob, tempfile
inputs = jax.device_put([op.arguments for op in ops])
first = [jax.device_get(step(inputs)) for _ in range(3)][0]
with tempfile.TemporaryDirectory() as folder:
    with jax.profiler.trace(folder):
        replayed = jax.block_until_ready(step(inputs))
    (trace,) = glob.glob(folder + "/**/*.xplane.pb", recursive=True)
    for plane in jax.profiler.ProfileData.from_file(trace).planes:
        for line in plane.lines:
            for event in line.events:
                print(plane.name, event.name[:90], *(name for name, _ in event.stats))
op_table.assert_trees_close(replayed, first, 0)
"""

# This must come first, since the ops' tables start the backend.
EIGHT_GPUS = """
import jax
jax.config.update("jax_mock_gpu_topology", "8x1x1")
"""

SHARDED = """
assert jax.device_count() == 8
mesh = jax.sharding.Mesh(jax.devices(), "rows")
def spec(x, *axes):
    return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=jax.NamedSharding(mesh, jax.P(*axes)))
inputs = [
    [spec(x, "rows") for x in (op_table.X, *op.batched)] + [*map(spec, op.shared)] for op in ops
]
print(step.lower(inputs).compile().as_text())
"""


def test_a_step_replays_from_a_command_buffer_and_never_waits_for_the_host():
    events = run_with_ops(STEP + PROFILE).splitlines()
    ours = [event for event in events if event.startswith("/device") and "miops::" in event]
    assert len(ours) > len(OPS)
    if "cuda" in jax.extend.backend.backends():  # On ROCm our calls stay out of graphs.
        assert all("graph" in event.lower() for event in ours)
    assert not [event for event in events if "MemcpyD2H" in event]


def test_the_gpu_compiler_keeps_the_batch_sharded():
    flags = "--xla_gpu_shard_autotuning=false --xla_gpu_autotune_level=0"
    text = run_with_ops(EIGHT_GPUS + STEP + SHARDED, XLA_FLAGS=flags)
    assert len(targets_in(text)) > len(OPS)
    assert set(re.findall(r'"miops_\w+", operand_layout_constraints=\{\w+\[(\d+)', text)) == {"1"}
    assert not re.search("all-gather|all-to-all|collective-permute", text)
