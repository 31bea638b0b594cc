"""Check that another checkout gives the same picks and results as this one, bit for bit.

    git worktree add ../before HEAD~1
    python scripts/same_results.py ../before

Both run the cases of `result_cases.py`: small jobs, library calls and a labelling project, which between them use
every strategy and learner. Columns and keys that only this checkout has are listed, and are no difference.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
GROUPS = ("jobs", "selections", "active_learners", "conformal", "labelling")


def results_of(checkout: Path, only: str) -> dict[str, Any]:
    """Made in a process of their own, with an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {"PYTHONPATH": str(checkout.resolve()), "XDG_CACHE_HOME": folder, "WANDB_MODE": "disabled"}
        command = [sys.executable, str(ROOT / "scripts" / "result_cases.py"), "results.json", only]
        subprocess.run(command, cwd=folder, env=os.environ | variables, stdout=subprocess.DEVNULL, check=True)
        return json.loads((Path(folder) / "results.json").read_text(encoding="utf-8"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path, help="the other checkout")
    parser.add_argument("--only", default="", choices=GROUPS)
    parser.add_argument("--keep", type=Path, help="a file that keeps the other checkout's results for the next run")
    arguments = parser.parse_args()
    # Python would fall back on the installed cpal, and this checkout would be compared with itself.
    if not (arguments.other / "cpal" / "__init__.py").is_file() or arguments.other.resolve() == ROOT:
        parser.error(f"{arguments.other} is not another checkout of cpal")

    if arguments.keep and arguments.keep.exists():
        theirs = json.loads(arguments.keep.read_text(encoding="utf-8"))
    else:
        theirs = results_of(arguments.other, "" if arguments.keep else arguments.only)
        if arguments.keep:
            arguments.keep.write_text(json.dumps(theirs), encoding="utf-8")
    theirs = {name: value for name, value in theirs.items() if name.startswith(arguments.only)}
    ours = results_of(ROOT, arguments.only)

    differing = [name for name in theirs if name not in ours or ours[name] != theirs[name]]
    added = sorted({name.rpartition("/")[2] for name in ours.keys() - theirs.keys()})
    for name in differing:
        print("differs:", name)
    print(f"{len(theirs) - len(differing)} of {len(theirs)} results are the same. New: {', '.join(added) or 'none'}.")
    sys.exit(bool(differing) or not theirs)


if __name__ == "__main__":
    main()
