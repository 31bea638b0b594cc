"""Do cpal's quicker decoding and bfloat16 cost accuracy on large photos?

    python scripts/benchmark_embedding.py CLASS_FOLDERS

Eight images of each class are enlarged to 12-megapixel JPEGs, and embedded by cpal and by a plain timm loop.
Each of the eight in turn is its class's only label, for a nearest-neighbour classifier.
"""

import argparse
import tempfile
from pathlib import Path

import torch
from PIL import Image
from timing_cases import embed_folder, timm_loop

from cpal.data.backbone import DEFAULT_BACKBONE
from cpal.experiment.statistics import estimate

EACH = 8


def accuracies(features: torch.Tensor) -> torch.Tensor:
    points = torch.nn.functional.normalize(features - features.mean(0)).view(-1, EACH, features.shape[1])
    right = [(points @ points[:, shot].T).argmax(2) == torch.arange(len(points))[:, None] for shot in range(EACH)]
    return torch.stack([(each.sum() - len(points)) / (each.numel() - len(points)) for each in right])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    paths = [path for each in sorted(parser.parse_args().source.iterdir()) for path in sorted(each.iterdir())[:EACH]]
    with tempfile.TemporaryDirectory() as folder:
        for i, path in enumerate(paths):
            image = Image.open(path).convert("RGB")
            scale = (12e6 / image.width / image.height) ** 0.5
            size = round(image.width * scale), round(image.height * scale)
            image.resize(size, Image.Resampling.BILINEAR).save(Path(folder, f"{i:05}.jpg"), quality=90)
        ours, plain = (accuracies(case(Path(folder), DEFAULT_BACKBONE)()) for case in (embed_folder, timm_loop))
    print(f"cpal {ours.mean():.1%}, timm loop {plain.mean():.1%}: {estimate((ours - plain).tolist()).percent('+')}")


if __name__ == "__main__":
    main()
