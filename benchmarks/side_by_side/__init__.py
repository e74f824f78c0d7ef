"""The parts of `compare.py`: the work, a mock model, the measuring process, and one `with_*` module a framework."""
