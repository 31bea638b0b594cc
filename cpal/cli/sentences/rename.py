"""What `cpal rename` says."""

from cpal.labelling.classes import Renamed


def describe_renaming(renamed: Renamed) -> str:
    if renamed.merged:
        return f"Merged {renamed.old} into {renamed.new}."
    return f"Renamed {renamed.old} to {renamed.new}."
