"""The HTML report of an evaluation."""

from probeline.report.page import write_report

__all__ = ["write_report"]
