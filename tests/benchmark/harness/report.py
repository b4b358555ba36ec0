"""Markdown tables, and putting them into the manual."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from .machine import BenchError

NOT_MEASURED = "–"
_RESULTS = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)


@dataclass
class Table:
    """Its text has figures only. Targets are kept apart, since the manual does not show them."""

    title: str
    caption: str
    columns: list[str]
    rows: list[list[str]] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)

    def add(self, *cells: object) -> None:
        self.rows.append([str(cell) for cell in cells])

    def judge(self, what: str, result: str, target: str, met: bool) -> None:
        self.targets.append(f"{'met' if met else 'MISSED':6}  {what}: {result}; target: {target}")

    def __str__(self) -> str:
        lines = ["| " + " | ".join(cells) + " |" for cells in [self.columns, *self.rows]]
        lines.insert(1, "|" + "---|" * len(self.columns))
        return f"### {self.title}\n\n{self.caption}\n\n" + "\n".join(lines) + "\n"


def publish(page: Path, results: str) -> None:
    """Replace what stands between the page's two markers."""
    text, count = _RESULTS.subn(lambda _: results, page.read_text())
    if count != 1:
        raise BenchError(f"{page} has lost its results markers")
    page.write_text(text)
