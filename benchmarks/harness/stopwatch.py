"""Run a command, and print its seconds and its peak memory.

Linux counts a parent's memory in its child's peak, so this parent imports almost nothing.
"""

import os
import sys
from time import perf_counter

if __name__ == "__main__":
    started = perf_counter()
    silenced = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=silenced)
    _, status, usage = os.wait4(child, 0)
    print(perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    sys.exit(os.waitstatus_to_exitcode(status))
