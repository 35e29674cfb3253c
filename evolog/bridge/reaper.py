"""A script that ends the process groups which evolog leaves if it is killed.

Each line of its input names a group that has begun or, the second time, ended.
"""

import os
import signal
import sys
from contextlib import suppress

if __name__ == "__main__":
    groups: set[int] = set()
    for line in sys.stdin:
        groups ^= {int(line)}
    for group in groups:
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)
