"""Totals test suites' JUnit reports, for scripts/test.

Each argument is a suite's exit status and its report, as STATUS:PATH.
"""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def classify(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    return "passed" if case.find("skipped") is None else "skipped"


def count_suite(status: int, report: Path) -> Counter[str]:
    counts: Counter[str] = Counter()
    if report.exists():
        counts.update(map(classify, ElementTree.parse(report).iter("testcase")))
    # A suite that broke down has no failed test to show for it.
    if status != 0 and not counts["failed"]:
        counts["failed"] = 1
    return counts


def main() -> int:
    total: Counter[str] = Counter()
    for argument in sys.argv[1:]:
        status, _, report = argument.partition(":")
        total += count_suite(int(status), Path(report))
    skipped = f", {total['skipped']} skipped" if total["skipped"] else ""
    print(f"{total['passed']} passed, {total['failed']} failed{skipped}")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
