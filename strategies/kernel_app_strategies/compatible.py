"""The rest of the names in `semantic_kernel.agents.strategies`, so that a program changes only its import."""

from semantic_kernel.agents.strategies import SelectionStrategy, TerminationStrategy

from kernel_app import DefaultTerminationStrategy, RoundRobin

SequentialSelectionStrategy = RoundRobin
"""Semantic Kernel's name for `RoundRobin`."""

__all__ = ["DefaultTerminationStrategy", "SelectionStrategy", "SequentialSelectionStrategy", "TerminationStrategy"]
