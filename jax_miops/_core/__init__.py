"""What every op is built on: loading, primitives, custom calls, meshes and common checks."""
