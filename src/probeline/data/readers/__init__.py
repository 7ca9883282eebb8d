"""Readers of the files and tables that rows come in."""
