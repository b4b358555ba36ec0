"""The completions, typed into a real bash that finds them by itself in ~/.local."""

import os
import re
import signal
import subprocess

import pytest

from support.build import BUILD, ROOT
from support.config import ECHO, proxy_to
from support.sockets import exchange
from support.status import open_channels
from support.waiting import PATIENCE

pytestmark = pytest.mark.plain

TAB, INSERT_ALL, PRINT_LINE = "\t", "\x1b*", "\x14"
BASHRC = r"""
. /usr/share/bash-completion/bash_completion
bind -x '"\C-t": printf "%s\n" "$READLINE_LINE"; READLINE_LINE='
"""


class Bash:
    def __init__(self, home):
        self.home = home
        self.environment = {"HOME": home, "PATH": f"{home}/.local/bin:{os.environ['PATH']}",
                            "TERM": "dumb", "INPUTRC": os.devnull}

    def type(self, *lines):
        """What the command line holds after each of these has been typed."""
        result = subprocess.run(
            ["bash", "--rcfile", self.home / "bashrc", "-i"], cwd=self.home, env=self.environment,
            input="".join(line + PRINT_LINE for line in lines), capture_output=True, text=True,
            start_new_session=True, timeout=PATIENCE)
        return result.stdout.splitlines()[-len(lines):]

    def offers(self, *lines):
        """The words that could end each line."""
        return [set(typed[line.rindex(" "):].split()) - {"-"}
                for line, typed in zip(lines, self.type(*(line + INSERT_ALL for line in lines)),
                                       strict=True)]


@pytest.fixture(scope="module")
def bash(tmp_path_factory):
    bash = Bash(tmp_path_factory.mktemp("home"))
    (bash.home / "bashrc").write_text(BASHRC)
    subprocess.run(["make", "-s", "--old-file=all", f"BUILD={BUILD}", "install",
                    f"PREFIX={bash.home}/.local"], cwd=ROOT, env=bash.environment, check=True)
    return bash


def usage_of(program):
    return subprocess.check_output([BUILD / program, "--help"], text=True)


def options_in(text):
    return set(re.findall(r"--[a-z-]+", text))


def commands_in(usage):
    """Each of lullctl's commands, and the rest of its line."""
    return dict(re.findall(r"^  ([a-z]+)\b(.*)", usage, re.M))


def test_lullds_options_are_those_of_its_help(bash):
    assert bash.offers("lulld -") == [options_in(usage_of("lulld"))]


def test_lullctls_commands_and_options_are_those_of_its_help(bash):
    usage = usage_of("lullctl")
    commands = commands_in(usage)
    general = options_in(usage) - options_in(" ".join(commands.values()))
    assert bash.offers("lullctl ", "lullctl -", *(f"lullctl {name} -" for name in commands)) == [
        set(commands), general,
        *(options_in(line) | general - {"--help", "--version"} for line in commands.values())]


def test_an_option_takes_a_file_or_nothing_as_its_value(bash):
    assert bash.type(f"lulld -c bashr{TAB}", f"lulld --config=bashr{TAB}", f"lullctl -s bashr{TAB}",
                     f"lullctl --timeout st{TAB}", f"lullctl --timeout 1 sto{TAB}") == [
        "lulld -c bashrc ", "lulld --config=bashrc ", "lullctl -s bashrc ",
        "lullctl --timeout st", "lullctl --timeout 1 stop "]


def test_services_and_their_own_upstreams_come_from_the_daemon(bash, lulld):
    daemon = lulld(ECHO, proxy_to("127.0.0.1:1", "127.0.0.1:2", name="web"),
                   proxy_to("[::1]:3", "unix:/$(>expanded)", name="odd"))
    (bash.home / "control").symlink_to(daemon.control)
    ctl, services = f"lullctl -s {daemon.control}", {"echo", "web", "odd"}

    assert bash.offers(
        f"{ctl} drain ", f"{ctl} resume --wait --timeout 5s ", f"{ctl} channels ",
        f"lullctl drain --socket={daemon.control} ", "lullctl -s ~/control drain ",
        f"{ctl} drain web ", f"{ctl} drain echo ", f"{ctl} drain web 127.0.0.1:1 ",
        f"{ctl} status ") == [*[services] * 5, {"127.0.0.1:1", "127.0.0.1:2"}, *[set()] * 3]

    completions = {"web 1": "web 127.0.0.1:", "web 127.0.0.1:2": "web 127.0.0.1:2 ",
                   "odd [::": "odd [::1]:3 ", "odd u": r"odd unix:/\$\(\>expanded\) "}
    assert bash.type(*(f"{ctl} drain {typed}{TAB}" for typed in completions)) == [
        f"{ctl} drain {completed}" for completed in completions.values()]
    assert not (bash.home / "expanded").exists()


def test_kill_takes_the_id_of_a_channel(bash, lulld):
    daemon = lulld(ECHO)
    with exchange(daemon.connect()), exchange(daemon.connect()):
        ids = {str(channel["id"]) for channel in open_channels(daemon)}
        assert len(ids) == 2 and bash.offers(f"lullctl -s {daemon.control} kill ") == [ids]


def test_a_daemon_that_is_absent_or_does_not_answer_offers_nothing(bash, lulld):
    daemon = lulld(ECHO)
    daemon.signal(signal.SIGSTOP)
    assert bash.offers("lullctl -s absent drain ",
                       f"lullctl -s {daemon.control} drain ") == [set(), set()]
