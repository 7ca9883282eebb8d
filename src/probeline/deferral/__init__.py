"""The cascade: asking a judge only where the probe is unsure."""
