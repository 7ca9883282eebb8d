"""Fitting a probe, choosing among seeds, and setting its threshold."""
