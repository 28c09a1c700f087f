"""The wiki as Markdown. Only the maintainer, the proposer and people read it."""

from collections import defaultdict
from collections.abc import Sequence

LOG = "log"

Entries = Sequence[tuple[str, str]]


def as_files(entries: Entries) -> dict[str, str]:
    pages: dict[str, list[str]] = defaultdict(list)
    for page, text in entries:
        pages[page].append(text)
    paths = {page: f"{LOG}.md" if page == LOG else f"patterns/{page}.md" for page in sorted(pages)}
    index = "".join(
        f"- [{page}]({path}): {len(pages[page])} entries\n" for page, path in paths.items()
    )
    files = {path: "\n\n".join([f"# {page}", *pages[page]]) + "\n" for page, path in paths.items()}
    return {"index.md": f"# Wiki\n\n{index}"} | files if files else {}


def as_text(entries: Entries, most: int | None = None) -> str:
    """Past `most` characters, the oldest entries are left out."""
    kept, size = [], 0
    for entry in reversed(entries):
        size += len(entry[1])
        if most is not None and size > most:
            break
        kept.append(entry)
    return "\n".join(as_files(kept[::-1]).values())
