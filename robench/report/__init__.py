"""Statistics, tables, figures and the page, from stored records alone. Never imports torch."""

from robench.report.choosing import View
from robench.report.figures import accuracy_figure, example_figure
from robench.report.files import refresh_report, write_report
from robench.report.flags import rising_accuracy
from robench.report.loading import load_runs
from robench.report.sheets import summarise
from robench.report.terminal import checks_table, terminal_table

__all__ = [
    "View",
    "accuracy_figure",
    "checks_table",
    "example_figure",
    "load_runs",
    "refresh_report",
    "rising_accuracy",
    "summarise",
    "terminal_table",
    "write_report",
]
