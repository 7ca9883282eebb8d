"""Deciding how many rows to make, and running them through the model."""

from collections.abc import Callable

from probeline._util.errors import ProbelineError
from probeline._util.jobs import Mapper
from probeline._util.progress import log
from probeline.activations.extractor import extractor_for
from probeline.activations.model.model_files import is_at_hand
from probeline.activations.store.store import Store
from probeline.data import Row, Split
from probeline.training.augmentation.rows import augmented_rows

SHARE_OF_DATA, MOST_TOKENS = 0.5, 600_000
"""The bundled contexts would only repeat beyond this many tokens."""
SMALL_DATA_TIMES, SMALL_DATA_TOKENS = 4, 150_000
"""Small data gets this many times its own tokens, up to this number."""
FEWEST_TOKENS = 20_000
"""Fewer tokens give too few rows of each kind to set a threshold on."""
LEAST_AUROC = 0.92
"""For a harder concept, augmented rows teach the form of the user's rows and not their label, and AUROC falls."""
SPLIT_SHARES: dict[Split, float] = {"train": 0.7, "validation": 0.3}


def token_budget(own: int) -> float:
    """How many tokens may be added to data of `own` tokens."""
    return min(MOST_TOKENS, max(SHARE_OF_DATA * own, min(SMALL_DATA_TOKENS, SMALL_DATA_TIMES * own)))


def augmented_store(
    store: Store, scale: float, device: str | None, mapper: Mapper, quick_auroc: Callable[[], float] | None
) -> Store | None:
    """Rows made from the store's train and validation rows, with their activations, which go to the cache.

    `scale` multiplies the usual number of tokens. `quick_auroc` measures how well a probe learns the concept without
    them. None, with a message, if there can be no such rows or they would do harm.
    """
    own = store.select([row for row in store.rows if row.split != "test"])
    tokens = scale * token_budget(int(own.lengths.sum()))
    if not tokens or store.source.weights is None or not any(row.text for row in own.rows):
        return None
    if obstacle := _obstacle(store, tokens, device, quick_auroc):
        log.warning(
            "Training without added system prompts, agent turns and long rows, because %s. "
            "The probe may raise false alarms on such input: check it with stress.",
            obstacle,
        )
        return None
    extractor = extractor_for(store.source, device)

    def length(row: Row) -> int:
        (tokenised,) = extractor.tokenise([row])
        return len(tokenised.table) if len(tokenised.read) else 0

    rows = [
        row
        for split, share in SPLIT_SHARES.items()
        for row in augmented_rows(
            [row for row in own.rows if row.split == split], split, tokens * share, store.source.roles, length
        )
    ]
    log.info(
        "Adding %s rows that put yours under system prompts, among agent turns and in long text.", f"{len(rows):,}"
    )
    return Store(store.source, rows, extractor.fill_cache(rows, mapper))


def _obstacle(store: Store, tokens: float, device: str | None, quick_auroc: Callable[[], float] | None) -> str | None:
    source = store.source
    if tokens < FEWEST_TOKENS:
        return "the data is too small"
    if not is_at_hand(str(source.model), source.revision):
        return f"the model {source.model} is not on this machine"
    if quick_auroc and (auroc := quick_auroc()) < LEAST_AUROC:
        return f"the concept is too hard to find in them (a quick probe's AUROC is {auroc:.2f})"
    try:
        _ = extractor_for(source, device).folder
    except ProbelineError:
        return f"the files of {source.model} are no longer those of the store"
    return None
