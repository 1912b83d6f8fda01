"""One module for each op: its primitives, its `custom_vjp` and its public function."""
