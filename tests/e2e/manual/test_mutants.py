"""`make chaos-mutants` is too long for CI, which can still see that its edits fit the source."""

import pytest

from chaos.mutants import MUTANTS, mutate
from support.build import ROOT

pytestmark = [pytest.mark.plain, pytest.mark.quick]


def test_each_mutant_changes_the_daemon():
    for mutant in MUTANTS:
        for file, source in mutate(mutant).items():
            assert source != (ROOT / "daemon" / file).read_text(), mutant.name
