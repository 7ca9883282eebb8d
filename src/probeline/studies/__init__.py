"""Studies around a probe: stress tests, searches, layer sweeps and marks."""
