"""Everything that speaks, and the one loop that lets agents take turns."""
