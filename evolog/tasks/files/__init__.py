"""Tasks from a user's own file, or from any iterable of dicts.

The same examples give the same prompts, answers and ids in every format. What can be read in two
ways raises `Ambiguous`. What is malformed or past a limit raises `BadInput`, naming the row.
"""

from evolog.tasks.files.columns import Columns
from evolog.tasks.files.records import Source, read_records

__all__ = ["Columns", "Source", "read_records"]
