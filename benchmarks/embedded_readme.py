"""Times the README's command, with no saved prefixes and then again: `python benchmarks/embedded_readme.py`.

Give the paths of other `kernel-app` commands to time each of them in the same run. Their models must be in the cache.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import platformdirs

REQUESTS = ("Write advertising copy for our new phone.", "What is on my schedule tomorrow?")


def timed(command: Path, folder: str) -> str:
    environment = {**os.environ, "KERNEL_APP_CACHE": folder, "KERNEL_APP_STORE": f"sqlite:///{folder}/sessions.db"}
    before, started = os.times(), perf_counter()
    subprocess.run([command, "run", "office", "--model", "local", *REQUESTS], env=environment, check=True)
    seconds, after = perf_counter() - started, os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return f"{seconds:.1f} s, {cpu:.1f} s of CPU, load {os.getloadavg()[0]:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("others", type=Path, nargs="*")
    models = Path(os.environ.get("KERNEL_APP_CACHE") or platformdirs.user_cache_dir("kernel-app"), "models").absolute()
    for command in (Path(sys.executable).with_name("kernel-app"), *parser.parse_args().others):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "models").symlink_to(models)
            for run in ("first", "again"):
                print(f"{command}, {run}: {timed(command, folder)}\n", flush=True)


if __name__ == "__main__":
    main()
