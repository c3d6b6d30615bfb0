"""Checking derivatives in tests: backends against each other, rules against values, and new backends."""

from anydiff.testing._benchmark import Benchmark, benchmark
from anydiff.testing._check_backend import check_backend
from anydiff.testing._check_rule import check_rule
from anydiff.testing._compare import assert_agree, compare
from anydiff.testing._report import Report
from anydiff.testing._scenarios import Scenario, scenarios

__all__ = [
    "Benchmark",
    "Report",
    "Scenario",
    "assert_agree",
    "benchmark",
    "check_backend",
    "check_rule",
    "compare",
    "scenarios",
]
