"""Which answers reply to a batch of suspects, and so replace an old label whoever gave it."""

from collections import Counter
from collections.abc import Sequence

from cpal.labelling.project import Project


def settle_suspects(project: Project, items: Sequence[int]) -> set[int]:
    """Mark the suspects as reviewed that these answers reply to, and return them. Their answers are to be final.

    Only the first reply counts, so a second person does not overwrite it unawares.

    Args:
        project: one in the transaction that records the answers.
        items: the item of each answer that is recorded at once, such as those of one file.
    """
    if not project.store.reviews().keys() >= set(items):  # another file, such as an old export
        return set()
    answers = Counter(items)
    settled = {item for item in project.store.waiting_suspects() if answers[item] == 1}  # several would disagree
    project.store.close_suspects(settled)
    return settled
