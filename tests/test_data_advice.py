"""Where data is at fault, the preflight names the true cause."""

import numpy as np
import pytest
from PIL import Image

import robench
from robench.data.sample import FASHION_SAMPLE
from robench.models import load_model

with np.load(FASHION_SAMPLE) as sample:
    IMAGES, LABELS = sample["images"][:48].reshape(-1, 28, 28), sample["labels"][:48].astype(int)


def clean_accuracy(model, data):
    result = robench.evaluate(model, data, "fgsm", 1 / 255, progress=False)
    return result.summary["clean_accuracy"][0]


def test_ten_for_zero_is_told_from_counting_from_one():
    model = load_model("fashion_standard").module
    with pytest.raises(robench.RobenchError, match="first_label=1"):
        clean_accuracy(model, (IMAGES, LABELS + 1))
    with pytest.raises(robench.RobenchError, match="into 0") as refusal:
        clean_accuracy(model, (IMAGES, np.where(LABELS == 0, 10, LABELS)))
    assert "first_label=1" not in str(refusal.value)


@pytest.mark.parametrize("level", [1023, 4095])
def test_a_white_level_is_suggested_and_restores_the_accuracy(tmp_path, level):
    for at, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        deep = (image / 255 * level).round().astype(np.uint16)
        Image.fromarray(deep).save(tmp_path / f"{label}/{at}.png")
    data = {"name": "folder", "path": tmp_path}
    assert clean_accuracy("fashion_standard", data | {"white_level": level}) == 44 / 48
    with pytest.raises(robench.RobenchError, match=f"white_level={level}"):
        clean_accuracy("fashion_standard", data)
