"""What a kind of agent says about itself, so that no other code has to know the kinds."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Traits:
    """How a kind of agent uses its members. Checks, diagrams and evals read these, and know no kind by name."""

    speaks: bool = True
    """It has words of its own, and does not only give its members turns."""
    person: bool = False
    """Its words are a person's, which do not by themselves answer the request."""
    in_order: bool = False
    """Its members speak in the order given."""
    repeats: bool = False
    """It goes through its members again and again, and they can end that."""
    at_once: bool = False
    """Its members run at the same time."""
    selects: bool = False
    """A strategy chooses which member speaks."""
    transfers: bool = False
    """It can hand a request to its sub-agents, and back to its parent."""
    shares_members: bool = False
    """Its members may belong to others too, as Semantic Kernel programs reuse agents in chat after chat."""
