"""Trains the OCR model data-parallel, over every device of one process or of several."""

import argparse
import os
import socket
import subprocess
import sys

import jax
import numpy as np
from digit_lines import load_scans
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from ocr_model import new_state, train_step


def train(steps: int, batch: int) -> None:
    if batch % jax.device_count():
        sys.exit(f"--batch {batch} must be a multiple of the {jax.device_count()} devices")
    mesh = Mesh(jax.devices(), "data")
    by_line, everywhere = (
        NamedSharding(mesh, PartitionSpec("data")),
        NamedSharding(mesh, PartitionSpec()),
    )
    # Every process composes the same lines, and keeps the ones that its devices hold.
    rng, (scans, _) = np.random.default_rng(0), load_scans()
    state = jax.device_put(jax.device_get(new_state(scans.compose(rng, batch), steps)), everywhere)
    if jax.process_index() == 0:
        print(f"{jax.device_count()} devices in {jax.process_count()} processes")
    for step in range(steps):
        lines = jax.tree.map(
            lambda array: jax.make_array_from_callback(array.shape, by_line, array.__getitem__),
            scans.compose(rng, batch),
        )
        state, loss = jax.block_until_ready(train_step(state, lines))
        if jax.process_index() == 0 and (step % 10 == 0 or step == steps - 1):
            print(f"step {step} loss {loss:.5f}", flush=True)


def spawn(count: int, arguments: list[str]) -> int:
    """Runs this script `count` times on the CPU, joined over loopback."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    command = [sys.executable, __file__, *arguments, "--join", address, str(count)]
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_COORDINATOR_BIND_ADDRESS": address}
    workers = [subprocess.Popen([*command, str(i)], env=env) for i in range(count)]
    return int(any([worker.wait() for worker in workers]))  # noqa: C419 (waits for all of them)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--batch", type=int, default=64, help="lines in a step, over all devices")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--local", type=int, metavar="N", help="start N processes on this machine")
    where.add_argument(
        "--cluster", action="store_true", help="join the job that Slurm, MPI or Kubernetes started"
    )
    where.add_argument(
        "--join", nargs=3, metavar=("HOST:PORT", "COUNT", "INDEX"), help="join a job by hand"
    )
    options = parser.parse_args()
    if options.local:
        sys.exit(spawn(options.local, [f"--steps={options.steps}", f"--batch={options.batch}"]))
    if options.cluster:
        jax.distributed.initialize()
    elif options.join:
        address, count, index = options.join
        jax.distributed.initialize(address, int(count), int(index))
    train(options.steps, options.batch)


if __name__ == "__main__":
    main()
