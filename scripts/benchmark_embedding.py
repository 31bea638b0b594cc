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
    classes = len(points)
    results = []
    for shot in range(EACH):
        guesses = (points @ points[:, shot].T).argmax(2)
        is_right = guesses == torch.arange(classes)[:, None]
        results.append((is_right.sum() - classes) / (is_right.numel() - classes))  # without the labelled images
    return torch.stack(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    paths = []
    for class_folder in sorted(parser.parse_args().source.iterdir()):
        paths += sorted(class_folder.iterdir())[:EACH]
    with tempfile.TemporaryDirectory() as folder:
        for i, path in enumerate(paths):
            image = Image.open(path).convert("RGB")
            scale = (12e6 / image.width / image.height) ** 0.5
            size = round(image.width * scale), round(image.height * scale)
            image.resize(size, Image.Resampling.BILINEAR).save(Path(folder, f"{i:05}.jpg"), quality=90)
        ours = accuracies(embed_folder(Path(folder), DEFAULT_BACKBONE)())
        plain = accuracies(timm_loop(Path(folder), DEFAULT_BACKBONE)())
    print(f"cpal {ours.mean():.1%}, timm loop {plain.mean():.1%}: {estimate((ours - plain).tolist()).percent('+')}")


if __name__ == "__main__":
    main()
