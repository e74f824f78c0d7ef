"""Each served team as a model for OpenAI's clients: chat completions and responses."""
