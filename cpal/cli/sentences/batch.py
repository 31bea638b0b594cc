"""What `cpal next` and `cpal audit` say."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from cpal.labelling.project import command_line

if TYPE_CHECKING:
    from cpal.labelling.batches import Drawn


def describe_batch(drawn: Drawn, parts: list[Path], project: Path) -> str:
    """`parts` are the folders that the batch was written to."""
    batch = drawn.batch
    kind = "" if batch.kind == "query" else f" ({batch.kind})"
    ending = "." if drawn.is_new else ", still open."
    lines = [f"Batch {batch.number:03}{kind}: {len(batch.suggestions)} images{ending}"]
    if batch.kind == "audit":
        lines.append("Answer all of them.")
    elif batch.kind == "check":
        lines.append("These measure the model, so they come without its suggestions, and all need an answer.")
    elif batch.kind == "suspects":
        lines.append("The labels that are likeliest wrong come first. Your answers replace them, whoever gave them.")
    elif not drawn.is_new:
        lines.append("--new gives up its unanswered images.")
    lines += [f"Label {part / 'sheet.html'}, or fill in labels.csv beside it." for part in parts]
    options = ["--resolve"] if batch.kind == "conflicts" else []
    if len(parts) > 1:
        options += ["--by", "NAME"]
    lines.append(f"Then: {command_line(project, 'add', 'FILE', *options)}")
    return "\n".join(lines)
