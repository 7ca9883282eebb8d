"""The trained, frozen probe: its file, scoring with it, and sharing it."""
