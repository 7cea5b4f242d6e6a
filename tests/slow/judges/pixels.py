"""Saves each model's pixels as transformers prepares them. Argument: ZOO."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from transformers import AutoImageProcessor

zoo = Path(sys.argv[1])
photos = [
    ImageOps.exif_transpose(Image.open(p)).convert("RGB") for p in sorted(zoo.glob("photos/*"))
]
for config in zoo.glob("*/preprocessor_config.json"):
    processor = AutoImageProcessor.from_pretrained(config.parent)
    np.savez(zoo.parent / f"{config.parent.name}.npz", **processor(photos, return_tensors="np"))
