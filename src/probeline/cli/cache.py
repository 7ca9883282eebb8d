from typing import Literal

from probeline._util import files
from probeline._util.progress import size_text


def cache(action: Literal["list", "clear"] = "list", /) -> None:
    """List or clear cached activations and replies of language models.

    Args:
        action: Clearing removes everything that was cached from your rows. Stores are not touched.
    """
    from probeline.activations.store import cache as activations
    from probeline.llm import cache as replies

    found = activations.entries()
    folder, count, size = replies.contents()
    if count:
        found.append(activations.CacheEntry(folder, size, f"{count:,} replies of language models"))
    total = size_text(sum(entry.size for entry in found))
    if action == "clear":
        activations.clear()
        replies.clear()
        print(f"Removed {total} from {files.cache_root()}.")
        return
    for entry in found:
        print(f"{size_text(entry.size):>9}  {entry.description}  {entry.folder}")
    print(f"{total:>9}  in all, under {files.cache_root()}")
