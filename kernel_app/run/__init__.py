"""The handle that agents, strategies and tools get, and what keeps a resumed run exact."""
