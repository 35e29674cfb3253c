"""A candidate in the forms that run without evolog: one Python file, or a messages template."""
