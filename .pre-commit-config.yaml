# The checks of .ci/run that take seconds, at the locked versions. Set up with `uv run pre-commit install`.
repos:
  - repo: local
    hooks:
      - {id: ruff, name: ruff, entry: uv run ruff check --fix, language: system, types: [python]}
      - {id: format, name: ruff format, entry: uv run ruff format, language: system, types: [python]}
      - {id: mypy, name: mypy, entry: uv run mypy, language: system, types: [python], pass_filenames: false}
      - {id: imports, name: import-linter, entry: uv run lint-imports, language: system, types: [python], pass_filenames: false}
