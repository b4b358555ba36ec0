"""What the end-to-end, chaos and systemd tests share. tests/README.md lists the modules.

Importing any of them prepares this process to run lulld.
"""

import ctypes
import os

# By default ThreadSanitizer sleeps for a second at exit, which lulld takes for a stuck process.
os.environ.setdefault("TSAN_OPTIONS", "atexit_sleep_ms=10")

# A successor outlives its parent. Adopting orphans lets the tests read its exit status.
PR_SET_CHILD_SUBREAPER = 36
ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
