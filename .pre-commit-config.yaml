# The checks of `.ci/run lint`, with the tools that the active environment has.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: ruff format
        language: system
        types: [python]
      - id: clang-format
        name: clang-format
        entry: clang-format -i
        language: system
        files: \.(h|cc|hip)$
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        files: ^jax_miops/
        pass_filenames: false
      - id: imports
        name: the order of imports
        entry: lint-imports
        language: system
        files: ^jax_miops/
        pass_filenames: false
      - id: includes
        name: the order of includes
        entry: python .ci/check_includes.py
        language: system
        files: ^src/
        pass_filenames: false
