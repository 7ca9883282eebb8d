"""HTML reports: of an evaluation, of judges, and of a cascade."""

from probeline.report.evaluation import write_cascade, write_judges, write_report

__all__ = ["write_cascade", "write_judges", "write_report"]
