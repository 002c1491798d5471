"""report.html, which needs no other file."""

import base64
import io
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from robench.report import caveats
from robench.report.curves import Curve
from robench.report.figures import amplified
from robench.report.methods import Text, cited
from robench.report.naming import length, with_target
from robench.report.sheets import class_name
from robench.report.study import RunGroup
from robench.report.tables import Table
from robench.spec.norms import norm_symbol
from robench.store import Example, scrub

MAX_EXAMPLES = 24


def page(
    groups: list[RunGroup],
    tables: list[Table],
    comparisons: pd.DataFrame,
    figures: dict[str, bytes],
    methods: list[Text],
    gallery: bool,
) -> str:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    curves = [curve for group in groups for curve in group.curves]
    gallery &= all(curve.manifest.environment.get("gallery", True) for curve in curves)
    return environment.get_template("report.html").render(
        groups=groups,
        warnings=dict.fromkeys(note for group in groups for note in caveats.warnings(group)),
        tables=tables,
        comparisons=comparisons.to_dict("records"),
        figures={stem: _data_url(png) for stem, png in figures.items()},
        methods=methods,
        references=cited(methods),
        gallery=_gallery(curves) if gallery else [],
        norm_symbol=norm_symbol,
        length=length,
        model_label=caveats.model_label,
    )


def _gallery(curves: list[Curve]) -> list[dict[str, Any]]:
    """Runs take turns, so that each is seen before any is seen twice."""
    turns = zip_longest(*([(curve, one) for one in curve.runs[0].examples] for curve in curves))
    chosen = [pair for turn in turns for pair in turn if pair][:MAX_EXAMPLES]
    return [_card(curve, example) for curve, example in chosen]


def _card(curve: Curve, example: Example) -> dict[str, Any]:
    manifest = curve.manifest
    perturbation, title = amplified(example.clean, example.adversarial)
    source = f" from {manifest.source['name']}" if manifest.source else ""
    return {
        "caption": (
            f"{caveats.model_label(curve)}, {with_target(curve.attack, manifest)}{source}, "
            f"{norm_symbol(manifest.norm)} ε={length(example.eps, manifest.norm)}, "
            f"image {scrub(example.image_id)}"
        ),
        "images": [
            (_picture(example.clean), f"Label: {class_name(manifest, example.label)}"),
            (_picture(perturbation), title),
            (_picture(example.adversarial), f"Seen as: {class_name(manifest, example.prediction)}"),
        ],
    }


def _picture(pixels: np.ndarray) -> str:
    from PIL import Image

    levels = np.rint(255 * pixels.clip(0, 1)).astype(np.uint8)
    content = io.BytesIO()
    image = Image.fromarray(levels if levels.shape[2] == 3 else levels[..., 0])
    image.save(content, "png", compress_level=1)
    return _data_url(content.getvalue())


def _data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
