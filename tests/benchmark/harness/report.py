"""Markdown tables, and putting them into the manual."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from .machine import BenchError

NOT_MEASURED = "–"
_RESULTS = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
_HEADLINE = re.compile(r"(?<=<!-- headline -->\n).*(?=<!-- end of headline -->)", re.DOTALL)


@dataclass
class Table:
    """Its text has figures only. Targets are kept apart, since the manual does not show them."""

    title: str
    caption: str
    columns: list[str]
    rows: list[list[str]] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    headline: str = ""  # for the README

    def add(self, *cells: object) -> None:
        self.rows.append([str(cell) for cell in cells])

    def judge(self, what: str, result: str, target: str, met: bool) -> None:
        self.targets.append(f"{'met' if met else 'MISSED':6}  {what}: {result}; target: {target}")

    def body(self) -> str:
        lines = ["| " + " | ".join(cells) + " |" for cells in [self.columns, *self.rows]]
        lines.insert(1, "|" + "---|" * len(self.columns))
        return f"{self.caption}\n\n" + "\n".join(lines) + "\n"

    def __str__(self) -> str:
        return f"### {self.title}\n\n{self.body()}"


def _split(results: str) -> dict[str, str]:
    """The line about the machine, and then the tables, each by its first line."""
    parts = re.split(r"\n(?=### )", results)
    return {part.partition("\n")[0]: part for part in parts}


def publish(page: Path, results: str, keep_others: bool) -> None:
    """Replace what stands between the page's two markers, or only the tables that are given."""
    text = page.read_text()
    if not (old := _RESULTS.search(text)):
        raise BenchError(f"{page} has lost its results markers")
    if keep_others:
        parts, fresh = _split(old[0]), _split(results)
        if next(iter(parts)) != next(iter(fresh)):
            raise BenchError(f"{page} has figures from another machine, so publish every section")
        results = "\n".join((parts | fresh).values())
    page.write_text(text[:old.start()] + results + text[old.end():])


def publish_headline(page: Path, headline: str) -> None:
    text = page.read_text()
    if not (old := _HEADLINE.search(text)):
        raise BenchError(f"{page} has lost its headline markers")
    page.write_text(text[:old.start()] + headline + text[old.end():])
