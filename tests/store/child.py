"""Runs `kernel-app` in a process that `fixtures.spawn` has forked, and given `plan`."""

import gc
import os
import resource
import signal
import sys

from kernel_app.cli import main

gc.freeze()  # Or each collection would copy the pages that are shared with the parent.
plan = globals()["plan"]
os.environ.clear()
os.environ.update(plan["environment"])
for number, path in enumerate(plan["streams"]):
    os.dup2(os.open(path, os.O_RDWR | os.O_NOCTTY), number)
sys.stdin = open(0, closefd=False)  # noqa: SIM115
sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
signal.signal(signal.SIGINT, signal.default_int_handler)
if plan["max_file_size"]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (plan["max_file_size"],) * 2)
sys.argv = ["kernel-app", *plan["words"]]
main()
