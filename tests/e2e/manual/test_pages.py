"""The man pages and the architecture page are well formed, and say what the code does."""

import functools
import re
import subprocess

import pytest

from support.build import BUILD, ROOT
from support.commands import run_lulld

pytestmark = pytest.mark.plain

MAN = ROOT / "docs/man"
SECTIONS = {"process_settings": "TOP-LEVEL", "shutdown_settings": "SHUTDOWN",
            "service_settings": "SERVICE", "message_settings": "MESSAGE", "proxy_settings": "PROXY"}
RELOADS = {"APPLIES": "applies", "REPLACES": "replaces the service", "NEW_PROCESS": "is refused"}
UNITS = {"INTEGER": {"": 1},
         "DURATION": {"h": 3600000, "m": 60000, "s": 1000, "ms": 1},
         "SIZE": {"GiB": 1 << 30, "MiB": 1 << 20, "KiB": 1 << 10, "B": 1}}
VALUES = {"TEXT": "Ar string", "TEXTS": "Bq Ar string , ...",
          "TARGETS": "Bq Ar address , ...", "NETWORKS": "Bq Ar network , ..."}


@functools.cache
def sources():
    return [path.read_text() for path in (ROOT / "daemon").rglob("*.[ch]")]


def settings_tables():
    """The name and the rows of each table in the daemon, and the text of its file."""
    found = [(name, re.findall(r'{(".*)},', rows), text) for text in sources()
             for name, rows in re.findall(r"struct setting (\w+)\[\w*\] = {(.*?)};", text, re.S)]
    # No row may be missed for being in a table that has no name, or is laid out in another way.
    assert sum(len(rows) for _, rows, _ in found) == sum(
        len(re.findall(r'"\w+",\s+(?:\.type = )?SETTING_', text)) for text in sources())
    return found


def evaluate(expression):
    """The value of a C expression. Each name in it has one definition in the daemon."""
    def constant(name):
        if name[0] == "INT32_MAX":
            return str(2**31 - 1)
        [(macro, member)] = re.findall(rf"#define {name[0]} (.*)|\b{name[0]} = ([^,}}]*)",
                                       "\n".join(sources()))
        return str(evaluate(macro or member))
    return eval(re.sub(r"\b[A-Z]\w*", constant, re.sub(r"(?<=\d)LL\b", "", expression)))


def quantity(expression, units):
    number = evaluate(expression)
    suffix = next(suffix for suffix, factor in units.items() if number % factor == 0)
    return f"{number // units[suffix]}{suffix}" if number else "0"


def entry_for(row, source):
    """The key of a row of the settings table, and the value and last line of its entry."""
    key, kind, reload, _, default, low, high, choices = row.replace('"', "").split(", ")
    kind = kind.removeprefix("SETTING_")
    value = VALUES.get(kind, f"Ar {kind.lower()}")
    if kind == "CHOICE":
        words = re.search(rf"{choices}\[\] = {{(.*?), NULL}}", source)[1]
        value = "Cm " + words.replace('"', "").replace(", ", " | ")
    facts = ["No default" if default == "NULL" else f"Default {default}"]
    if kind in UNITS:
        facts.append(f"range {quantity(low, UNITS[kind])} to {quantity(high, UNITS[kind])}")
    return key, (value, "; ".join([*facts, f"a reload {RELOADS[reload]}."]))


@pytest.mark.quick
def test_lulld_conf_has_each_setting_as_the_table_does():
    tables = settings_tables()
    assert sorted(table for table, _, _ in tables) == sorted(SECTIONS)
    for table, rows, source in tables:
        section = (MAN / "lulld.conf.5").read_text().split(f".Sh {SECTIONS[table]} SETTINGS\n")[1]
        entries = re.findall(r"^\.It Ic (\w+) No = (.*)\n(?:(?!\.It ).*\n)*?\.br\n(.*)",
                             section.split("\n.Sh ")[0], re.M)
        # The table has no default for a setting whose default is worked out from others.
        documented = {key: (value, facts.replace("Default as above", "No default"))
                      for key, value, facts in entries}
        assert documented == dict(entry_for(row, source) for row in rows)


def test_the_example_in_lulld_conf_is_valid(tmp_path):
    example = re.search(r"\.Bd .*?\n(.*?)\.Ed", (MAN / "lulld.conf.5").read_text(), re.S)[1]
    (tmp_path / "example").write_text(example)
    assert run_lulld("-t", "-c", tmp_path / "example").returncode == 0


@pytest.mark.parametrize("program", ["lulld", "lullctl"])
@pytest.mark.quick
def test_every_option_in_the_help_is_in_the_page(program):
    usage = subprocess.check_output([BUILD / program, "--help"], text=True)
    page = (MAN / f"{program}.8").read_text()
    assert set(re.findall(r"--([a-z-]+)", usage)) == {
        option for line in re.findall(r"^\.It .*Fl .*", page, re.M)
        for option in re.findall(r" -([a-z-]+)", line)}


@pytest.mark.quick
def test_every_field_of_the_report_is_in_the_page(lulld):
    daemon = lulld(quiet=0)
    daemon.stop()
    terms = " ".join(re.findall(r"^\.It Cm (.*)", (MAN / "lulld.8").read_text(), re.M))
    assert set(daemon.report) == set(re.findall(r"\w+", terms))


def test_the_pages_pass_mandoc():
    # The "style" level would also look for the pages that these refer to on this machine.
    result = subprocess.run(["mandoc", "-Tlint", "-Wwarning", *MAN.iterdir()],
                            capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.quick
def test_the_architecture_page_names_files_and_functions_that_exist():
    guide = (ROOT / "docs/architecture.md").read_text()
    places = re.findall(r"`(\w+/\w+\.[ch])`(?:, `(\w+)`)?", guide)
    assert len(places) > 30
    for file, function in places:
        text = (ROOT / "daemon" / file).read_text()
        assert not function or re.search(rf"^\w.* \*?{function}\(", text, re.M), (file, function)
