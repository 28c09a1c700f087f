"""Splits names into words, and words into stems."""

import re

_NAME_WORD = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+|\d+")


def split_name(name: str) -> list[str]:
    """`getOrderIDs_2` gives get, Order, IDs and 2."""
    return _NAME_WORD.findall(name)


def stem(word: str, letters: int = 5) -> str:
    """The scorer's shipped weights were trained with the default length."""
    return word[:letters].removesuffix("s")
