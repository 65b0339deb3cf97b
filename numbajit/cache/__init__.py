"""The disk cache: what goes into a key, and where entries are kept."""
