"""Runs small enough to work out by hand, in memory or in a folder. No model is involved."""

from itertools import count

import numpy as np
import pandas as pd

from robench.spec.attack import spec_of
from robench.store import Manifest, Run, Store

N = 100
CLOCK = count()


def model_of(name="net", weights=None, logit=1.0, shape=(1, 4, 4), **fields):
    """A manifest's `model`. `logit` stands for its behaviour."""
    weights = weights or name
    return {
        "name": name,
        "hash": f"{weights}-{logit}-{shape[0]}",
        "content_hash": weights,
        "weights_hash": weights,
        "origin": name,
        "card": {},
        "probe": {"shape": list(shape), "logits": [[0.0, logit]]},
    } | fields


def _made_up(broken, model="net", attack="bim", n=N, finished=None, columns=(), **fields):
    """`broken` maps each radius to the images that fall there. All are right when clean."""
    data = {"name": "set", "split": "test", "source": "", "hash": f"set{n}", "n": n}
    if isinstance(model, str):
        model = {"name": model, "hash": fields.pop("weights", model)}
    defaults = {
        "model": model,
        "data": data | fields.pop("data", {}),
        "attack": {"name": attack, "early_stop": False} | fields.pop("settings", {}),
        "norm": "linf",
        "eps": list(broken),
        "target": "none",
        "seed": 0,
        "precision": "fp32",
        "revision": str(spec_of({"name": attack}).revision),
        "created": f"{next(CLOCK):09}",
    }
    first = fields.pop("first", 0)
    pairs = [(image, eps) for image in range(first, first + n) for eps in broken]
    records = pd.DataFrame(pairs, columns=["image_hash", "eps"])
    fell = np.array([image in broken[eps] for image, eps in pairs])
    records = records.assign(
        image_id=records["image_hash"].astype(str),
        label=records["image_hash"] % 2,
        clean_prediction=records["image_hash"] % 2,
        prediction=(records["image_hash"] + fell) % 2,
        correct=~fell,
        success=fell,
        stage="",
        distance=np.inf,
        flagged=False,
        forward_passes=2,
        backward_passes=1,
        **dict.fromkeys(("clean_margin", "margin"), np.nan),
        **dict.fromkeys(("target", "step"), -1),
    ).assign(**{name: np.repeat(values, len(broken)) for name, values in dict(columns).items()})
    images = records[["image_id", "image_hash"]].drop_duplicates()
    if finished is not None:
        records = records[records["image_hash"].isin(finished)]
    return Manifest(**defaults | fields), images, records


def run_of(*args, **kwargs):
    manifest, _, records = _made_up(*args, **kwargs)
    return Run.assemble(manifest, records.reset_index(drop=True), [])


def put(folder, broken, model=None, *args, **kwargs):
    manifest, images, records = _made_up(broken, model or model_of(), *args, **kwargs)
    Store(folder).begin(manifest, images)
    Store(folder).add_records(manifest, records)
    return manifest
