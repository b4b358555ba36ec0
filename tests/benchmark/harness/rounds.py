"""Taking turns in rounds, and comparing within a round so that the machine's drift cancels."""

import random
import time
from collections.abc import Callable, Sequence
from statistics import median, quantiles
from typing import TypeVar

Key = TypeVar("Key")
Result = TypeVar("Result")


def take_turns(
    keys: Sequence[Key], turn: Callable[[Key], Result], rounds: int, min_round_s: float = 0
) -> dict[Key, list[Result]]:
    """Give every key one turn in each round, and return its results in the order of the rounds.

    The order is shuffled, so that nobody always follows the same neighbour. With `min_round_s`,
    two turns of one key begin at least that far apart.
    """
    results: dict[Key, list[Result]] = {key: [] for key in keys}
    not_before = dict.fromkeys(keys, 0.0)
    for _ in range(rounds):
        for key in random.sample(keys, len(keys)):
            time.sleep(max(0.0, not_before[key] - time.monotonic()))
            not_before[key] = time.monotonic() + min_round_s
            results[key].append(turn(key))
    return results


def summarise(results: Sequence[float], form: str) -> str:
    """The median, and the quartiles where there are enough rounds."""
    if len(results) < 4:
        return f"{median(results):{form}}"
    low, middle, high = quantiles(results, method="inclusive")
    return f"{middle:{form}} ({low:{form}}–{high:{form}})"


class Ratio:
    """The ratio of two series of results, round by round."""

    def __init__(self, numerators: Sequence[float], denominators: Sequence[float]) -> None:
        self._ratios = [a / b for a, b in zip(numerators, denominators, strict=True)]
        self.median = median(self._ratios)

    def __str__(self) -> str:
        return summarise(self._ratios, ".2f")
