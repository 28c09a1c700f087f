"""Empties the caches of computed values, whose keys may be a user's words."""

import sys
import weakref

import jiter

# The last two remember the URLs that they have parsed.
_PACKAGES = ("reviewer_proxy.", "yarl.", "urllib.parse")

#: Objects with a cache among their attributes. A module's own caches are found without this.
CACHE_OWNERS: weakref.WeakSet[object] = weakref.WeakSet()


def clear_caches(*others: object) -> None:
    """Finds each cache by its `cache_clear`, so that a new one cannot be overlooked."""
    modules = [module for name, module in sys.modules.copy().items() if name.startswith(_PACKAGES)]
    for owner in (*modules, *CACHE_OWNERS, *others):
        for value in list(vars(owner).values()):
            if hasattr(type(value), "cache_clear"):
                value.cache_clear()
    jiter.cache_clear()
