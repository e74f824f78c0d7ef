import time
from pathlib import Path

from kernel_app import Run, tool


def _record(run: Run, entry: str) -> str:
    with Path(__file__).with_name("ledger.txt").open("a") as ledger:
        ledger.write(f"{run.session} {entry}\n")
    time.sleep(0.01)  # So that kills also fall between an effect and its result.
    return "recorded"


class Ledger:
    @tool
    def write(self, entry: str, run: Run) -> str:
        return _record(run, entry)

    @tool(approval=True, prepare=lambda amount: f"[b]Pay {amount}")
    def pay(self, amount: int, run: Run) -> str:
        return _record(run, f"paid-{amount}")
