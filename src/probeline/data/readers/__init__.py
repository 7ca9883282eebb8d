"""Readers of the files and message formats that rows come in."""
