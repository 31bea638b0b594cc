"""What `cpal next` and `cpal audit` say."""

from pathlib import Path
from typing import TYPE_CHECKING

from cpal.cli.sentences.bounds import counted
from cpal.labelling.batch_folders import part_names, saved_name
from cpal.labelling.project import OPEN_FILE, command_line

if TYPE_CHECKING:
    from cpal.labelling.batches import Drawn


def describe_batch(drawn: Drawn, parts: list[Path], project: Path) -> str:
    """`parts` are the folders that the batch was written to."""
    batch = drawn.batch
    kind = "" if batch.kind == "query" else f" ({batch.kind})"
    ending = "." if drawn.is_new else ", still open."
    lines = [f"Batch {batch.number:03}{kind}: {counted(len(batch.suggestions), 'image')}{ending}"]
    if batch.kind == "audit":
        lines.append("Answer all of them.")
    elif batch.kind == "check":
        lines.append("These measure the model, so they come without its suggestions, and all need an answer.")
    elif batch.kind == "suspects":
        lines.append("The labels that are likeliest wrong come first. Your answers replace them, whoever gave them.")
    elif batch.kind == "conflicts":
        lines.append("Your answers replace everyone's.")
    elif not drawn.is_new:
        lines.append("--new gives up its unanswered images.")
    lines += [f"Label {part / 'sheet.html'}, or fill in labels.csv beside it." for part in parts]
    lines += [f"{file} lists those that have no answer yet." for part in parts if (file := part / OPEN_FILE).exists()]
    files = [saved_name(name) for name in part_names(batch.number, len(parts))]
    options = ["--by", "NAME"] if len(parts) > 1 else []
    lines.append("Then add the file that you filled in, or the one that a sheet has saved among your downloads:")
    lines += [command_line(project, "add", file, *options) for file in files]
    return "\n".join(lines)
