"""The file is renamed, replaced or deleted under the spool, with and without a reload."""

import pytest

from support.sockets import ask, read_line, say_and_leave
from support.spool import Spool, append, need_extended_attributes

pytestmark = pytest.mark.quick


def test_a_renamed_file_stays_in_use_until_another_takes_its_path(prepare):
    spool = Spool(prepare).start()
    old = spool.rename()
    spool.store("renamed")
    assert not spool.path.exists()
    spool.path.touch()
    spool.store("replaced")
    assert (old.read_bytes(), spool.lines) == (b"renamed\n", [b"replaced"])


def test_a_deleted_file_is_made_anew(prepare):
    spool = Spool(prepare).start()
    spool.path.unlink()
    spool.store("kept")
    assert spool.lines == [b"kept"]
    spool.daemon.wait_log(f"^warning: spool: .*{spool.path}.*deleted")


def test_a_file_deleted_during_the_sync_gets_its_lines_again(prepare):
    spool = Spool(prepare).start()
    client = spool.daemon.connect()
    spool.send_and_hold(client, b"kept\n")
    spool.path.unlink()
    spool.hold.unlink()
    assert read_line(client) == "ok"
    assert spool.lines == [b"kept"]


def test_nothing_is_acknowledged_while_a_deleted_file_cannot_be_made_anew(prepare):
    spool = Spool(prepare).start()
    spool.path.unlink()
    spool.path.mkdir()
    assert say_and_leave(spool.daemon.connect(), b"refused\n") == (b"", "reset")
    spool.daemon.wait_log(f"^error: spool: cannot open {spool.path}")
    spool.path.rmdir()
    spool.store("kept")
    assert spool.lines == [b"kept"]


def test_a_removed_service_that_still_drains_follows_a_rotation(prepare):
    spool = Spool(prepare, timeout=40, silence=20).start()
    client = spool.daemon.connect()
    assert ask(client, "before") == "ok"
    spool.daemon.configure({"name": "renamed", "handler": "spool", "path": spool.path})
    spool.daemon.reload()
    old = spool.rename()
    spool.daemon.reload()
    assert ask(client, "after") == "ok"
    assert (old.read_bytes(), spool.lines) == (b"before\n", [b"after"])


def test_a_reload_does_not_wait_for_a_stuck_sync(prepare):
    spool = Spool(prepare).start()
    client = spool.daemon.connect()
    spool.send_and_hold(client, b"before\n")
    old = spool.rename()
    spool.daemon.reload()
    spool.daemon.wait_log(f"^warning: spool: .*{spool.path}.*waits for the disk")
    client.sendall(b"after\n")
    spool.hold.unlink()
    assert (read_line(client), read_line(client)) == ("ok", "ok")
    assert (old.read_bytes(), spool.lines) == (b"before\n", [b"after"])


def test_a_write_that_was_still_mending_at_the_reload_goes_to_the_new_file(prepare):
    spool = Spool(prepare)
    need_extended_attributes(spool)
    client = spool.start().daemon.connect()
    append(spool.path, b"half")
    spool.send_and_hold(client, b"after\n")
    old = spool.rename()
    spool.daemon.reload()
    spool.hold.unlink()
    assert read_line(client) == "ok"
    assert (old.read_bytes(), spool.lines) == (b"", [b"after"])
