"""The verbs of the Python API and of the commands, one per file, and the types of their options."""
