"""Turns that run in the background. Temporal queues and retries them; the session store holds all that they do."""
