"""Make bursts of near-identical frames from still images."""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor

SIZE = 112


def frame(image: Tensor, strength: float, rng: np.random.Generator) -> Tensor:
    """A (3, 112, 112) uint8 frame of a (channels, side, side) image: cropped, brightened, noisy and saved as a JPEG.

    At strength 1, each edge loses up to 4%, the brightness changes by up to 10%, and the noise is up to 3 grey levels.
    """
    picture = Image.fromarray(image.expand(3, -1, -1).permute(1, 2, 0).numpy())
    left, top, right, bottom = rng.uniform(0, 0.04 * strength * picture.width, 4)
    box = (left, top, picture.width - right, picture.height - bottom)
    pixels = np.asarray(picture.resize((SIZE, SIZE), Image.Resampling.BICUBIC, box))
    pixels = pixels * (1 + strength * rng.uniform(-0.1, 0.1))
    pixels += rng.normal(0, strength * rng.uniform(0, 3), pixels.shape)
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=int(rng.integers(75, 96)))
    return torch.from_numpy(np.array(Image.open(file))).permute(2, 0, 1)
