"""Plumbing that every package uses: errors, files, options, progress, jobs and hardware."""
