"""Every page, plot and template."""

from probeline.report.evaluation import write_cascade, write_judges, write_report

__all__ = ["write_cascade", "write_judges", "write_report"]
