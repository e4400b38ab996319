#!/usr/bin/env python3
"""Adds one to the number in a file, under a lock: count.py FILE"""

import sys
from pathlib import Path

import natslock

counter = Path(sys.argv[1])
with natslock.lock("counter", owner="count.py", wait_ms=60_000) as held:
    count = int(counter.read_text()) + 1
    held.check()
    counter.write_text(f"{count}\n")
    print(f"counted to {count} with token {held.token}")
