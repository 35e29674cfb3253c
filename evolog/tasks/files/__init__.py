"""Tasks from a user's own file, or from any iterable of dicts.

The same examples give the same prompts, answers and ids in every format. What is ambiguous,
malformed or past a limit raises `BadInput`, naming the row and the next step.
"""

from evolog.tasks.files.columns import Columns
from evolog.tasks.files.convert import to_tasks
from evolog.tasks.files.records import Records, Source, read_records

__all__ = ["Columns", "Records", "Source", "read_records", "to_tasks"]
