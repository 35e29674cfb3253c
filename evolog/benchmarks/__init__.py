"""The published benchmarks. Nothing imports them: the entry points in pyproject.toml do."""
