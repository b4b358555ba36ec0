"""docs/handover-format.md has every number of the hand-over format as the source does."""

import re

import pytest

from support.build import ROOT
from support.handover_format import MESSAGES, MUST_UNDERSTAND, NESTED, UNASSIGNED

pytestmark = [pytest.mark.plain, pytest.mark.quick]

PAGE = (ROOT / "docs/handover-format.md").read_text()
BITS = {"FIELD_MUST_UNDERSTAND": MUST_UNDERSTAND, "FIELD_NESTED": NESTED}


def enumerators(prefix):
    """The name and the value of each one in the source that begins with `prefix`."""
    found = []
    for path in ROOT.glob("daemon/**/*.[ch]"):
        code = re.sub(r"(?s)/\*.*?\*/", "", path.read_text())
        for body in re.findall(rf"\benum (?:\w+ )?{{\s*({prefix}[^}}]*)}}", code):
            value = -1
            for name, given in re.findall(rf"\b{prefix}(\w+)(?: = ([^,]+))?", body):
                if not given.startswith(prefix):  # Such as MESSAGE_LAST, which is another's name.
                    value = eval(given, dict(BITS)) if given else value + 1
                    found.append((name, value))
    return found


def rows(heading):
    """The name and the number in each row of the tables whose first column has that heading."""
    tables = "".join(re.findall(rf"(?m)^\| {heading} \|.*\n(?:\|.*\n)+", PAGE))
    return [(name, int(number, 0))
            for number, name in re.findall(r"(?m)^\| (\w+) \| `(\w+)` \|", tables)]


def test_the_messages():
    assert rows("Type") == enumerators("MESSAGE_")
    assert rows("Type") == [(name.upper(), number) for name, number in MESSAGES.items()]


def test_the_tags():
    assert sorted(rows("Tag")) == sorted(enumerators("TAG_"))


def test_the_counters():
    listed = re.search(r"The counters are, in order:([^.]*)", PAGE)[1]
    assert re.findall(r"`(\w+)`", listed) == [name for name, _ in enumerators("COUNTER_")]


def test_each_must_understand_tag_has_a_number_of_its_own_and_is_offered():
    tags = [(name, tag) for name, tag in enumerators("TAG_") if tag & MUST_UNDERSTAND]
    numbers = {tag % MUST_UNDERSTAND for _, tag in tags}
    source = (ROOT / "daemon/handover/format.c").read_text()
    offered = re.findall(r"TAG_(\w+)", re.search(r"tags\[\] = {([^}]*)}", source)[1])

    assert len(numbers) == len(tags) and UNASSIGNED not in numbers
    assert sorted(offered) == sorted(name for name, _ in tags)
