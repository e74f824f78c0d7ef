"""Teams written in YAML."""
