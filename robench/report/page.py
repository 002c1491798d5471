"""report.html, which needs no other file."""

import base64
import io
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from robench.report import caveats
from robench.report.curves import Curve, grouped
from robench.report.extremes import extremes
from robench.report.figures import amplified, draw, report_figures
from robench.report.methods import Text, cited
from robench.report.naming import class_name, length
from robench.report.study import RunGroup, arrange, principal
from robench.report.tables import main_tables
from robench.report.tabulation import Table
from robench.spec.norms import norm_symbol
from robench.store import Example, Run, scrub

MAX_EXAMPLES, MAX_LOOKS = 24, 12


def page(
    groups: list[RunGroup],
    main: list[Table],
    appendix: list[Table],
    figures: list[tuple[str, Any, str]],
    methods: list[Text],
    gallery: bool,
) -> str:
    """Each of `figures` is a file's stem, a PNG and a caption."""
    curves = [curve for group in groups for curve in group.curves]
    gallery &= all(curve.manifest.environment.get("gallery", True) for curve in curves)
    looks = [(group, worst) for group in principal(groups) for worst in group.worst][:MAX_LOOKS]
    return _rendered(
        "report.html",
        groups=groups,
        warnings=_warnings(groups),
        main=main,
        appendix=appendix,
        figures=[(stem, _data_url(png), caption) for stem, png, caption in figures],
        methods=methods,
        references=cited(methods),
        looks=[(group, worst, found) for group, worst in looks if (found := extremes(worst))],
        gallery=_gallery(curves) if gallery else [],
        commands=grouped(curves, lambda curve: curve.manifest.command),
        length=length,
    )


def notebook_html(runs: Sequence[Run], notes: Sequence[str]) -> str:
    from robench.report.drawing import render

    groups = arrange(runs)
    picture = _data_url(render(draw(next(report_figures(groups))[1]), "png"))
    warnings = [*_warnings(groups), *notes]
    return _rendered("notebook.html", main=main_tables(groups), picture=picture, warnings=warnings)


def _rendered(template: str, **values: Any) -> str:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template(template).render(values)


def _warnings(groups: list[RunGroup]) -> list[str]:
    return list(dict.fromkeys(note for group in groups for note in caveats.warnings(group)))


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
            f"{caveats.model_label(curve)}, {curve.title}{source}, "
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
