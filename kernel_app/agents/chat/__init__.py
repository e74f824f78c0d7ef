"""The agent that asks a model."""
