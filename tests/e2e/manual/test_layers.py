"""The layer check of `make lint`, on a made-up tree with the layers base, io and control."""

import subprocess
import sys

import pytest

from support.build import ROOT

pytestmark = [pytest.mark.plain, pytest.mark.quick]

TREE = {
    "include/lull.h": '#ifdef __cplusplus\nextern "C" {\n#endif\n'
                      "LULL_API int lull_write(void);\nLULL_API void lull_stop(void);",
    "base/log.h": "void log_line(const char *text);",
    "base/log.c": '#include "base/log.h"\nvoid log_line(const char *text) {}',
    "io/stream.h": '#include "base/log.h"\nvoid stream_open(void);',
    "io/stream.c": '#include "io/stream.h"\nvoid stream_open(void) { log_line("open"); }',
    "io/api.c": '#include "io/stream.h"\n#include "lull.h"\n'
                "int lull_write(void) { stream_open(); }",
    "control/request.h": "int request_parse(void);",
    "control/request.c": "int request_parse(void) { return 0; }",
    "control/stop.h": "extern struct stop { int count; } stop;",
    "control/stop.c": '#include "control/stop.h"\n#include "lull.h"\nstruct stop stop = {0};\n'
                      "void (*on_stop)(void);\nvoid lull_stop(void) { lull_write(); }",
    "lullctl/lullctl.c": '#include "base/log.h"\n#include "control/request.h"\n'
                         "int main(void) { return request_parse(); }",
    "main.c": '#include "control/stop.h"\nint main(void) { return stop.count; }',
}
HIGHER = ", which is in a higher layer"
UPWARD_CALL = "base/log.c uses lull_stop of control/stop.c" + HIGHER


@pytest.fixture
def problems(tmp_path):
    """Checks TREE, with more text at the end of some files, and returns the lines it prints."""
    def check(additions):
        for name in TREE | additions:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(f"{TREE.get(name, '')}\n{additions.get(name, '')}\n")
        result = subprocess.run(
            [sys.executable, ROOT / "tests/check_layers.py", tmp_path, "base", "io", "control"],
            capture_output=True, text=True)
        assert result.returncode == (1 if result.stderr else 0)
        return result.stderr.splitlines()
    return check


def test_a_tree_in_layers_passes(problems):
    assert problems({}) == []


@pytest.mark.parametrize("name", ['"io/stream.h"', "<io/stream.h>", '"../io/stream.h"'])
def test_an_include_of_a_higher_layer(problems, name):
    assert problems({"base/log.c": f"#include {name}"}) == [
        "base/log.c includes io/stream.h" + HIGHER]


def test_the_public_header_is_below_all_and_main_is_above_all(problems):
    assert problems({"include/lull.h": '#include "base/log.h"',
                     "main.c": "void usage(void) {}",
                     "control/stop.c": "void usage(void);\nvoid f(void) { usage(); }"}) == [
        "control/stop.c uses usage of main.c" + HIGHER,
        "include/lull.h includes base/log.h" + HIGHER]


def test_a_circle_of_includes_that_passes_through_c_files(problems):
    assert problems({"io/stream.c": '#include "io/tcp.h"',
                     "io/tcp.h": '#include "io/tls.h"',
                     "io/tls.h": "",
                     "io/tls.c": '#include "stream.h"'}) == [
        "a circle: io/stream.c includes io/tcp.h; io/tcp.h includes io/tls.h; "
        "io/tls.c includes io/stream.h"]


@pytest.mark.parametrize("code", [
    '#include "lull.h"\nvoid f(void) { lull_stop(); }',
    '#include "lull.h"\nstatic const struct ops ops = {.stop = lull_stop};',
    '#include "lull.h"\nstatic void (*const pointer)(void) = lull_stop;',
    '#include "lull.h"\n#define STOP() \\\n lull_stop()',
    '#include "lull.h"\n__attribute__((cold)) static void f(void) { g("/*"); lull_stop(); }',
    "extern void lull_stop(void);\nvoid f(void) { lull_stop(); }",
    "void f(void) { void lull_stop(void); lull_stop(); }",
    "typedef void action(void);\naction lull_stop;\nvoid f(void) { g(lull_stop); }",
], ids=["call", "table", "pointer", "macro", "attribute", "extern", "local_prototype", "typedef"])
def test_an_upward_call_that_no_include_shows(problems, code):
    assert problems({"base/log.c": code}) == [UPWARD_CALL]


@pytest.mark.parametrize("name, code", [
    ("stop", "extern struct stop stop;\nvoid *f(void) { return &stop; }"),
    ("stop", "void *f(void) { extern struct stop stop; return &stop; }"),
    ("on_stop", "extern void (*on_stop)(void);\nvoid f(void) { on_stop = 0; }"),
], ids=["extern", "local_extern", "function_pointer"])
def test_a_variable_of_a_higher_layer(problems, name, code):
    assert problems({"base/log.c": code}) == [f"base/log.c uses {name} of control/stop.c" + HIGHER]


def test_a_circle_of_calls_that_no_include_shows(problems):
    assert problems({"io/stream.c": '#include "lull.h"\nvoid f(void) { lull_write(); }'}) == [
        "a circle: io/api.c includes io/stream.h; io/stream.c uses lull_write of io/api.c"]


def test_lullctl_and_the_daemon_keep_apart(problems):
    assert problems({"lullctl/lullctl.c": '#include "control/stop.h"',
                     "lullctl/table.h": "",
                     "main.c": '#include "lullctl/table.h"'}) == [
        "lullctl/lullctl.c includes control/stop.h, which lullctl may not use",
        "main.c includes lullctl/table.h, which belongs to another program"]


def test_a_folder_that_is_in_no_layer(problems):
    assert problems({"tls/tls.c": ""}) == ["tls/tls.c is in no layer"]


def test_a_name_that_only_looks_the_same_is_no_dependency(problems):
    assert problems({"base/log.c": """
        #include "lull.h"
        /*
        #include "io/stream.h"
        */
        static void stream_open(void) {}
        void f(struct ops *ops)
        {
            int stop = 0; // lull_stop();
            ops->lull_stop("lull_stop()", stop);
            stream_open();
        }"""}) == []
