"""Loading mistakes stop the run, with their cause, before any attack."""

import numpy as np
import pandas as pd
import pytest
import yaml
from toys import Wrapped, card, convnet, evaluate, reference_data

from robench.models import Pipeline, load_model
from robench.spec.classes import imagenet_classes
from robench.spec.errors import RobenchError

NAME = "cifar10_resnet20_standard"


def changed_card(shared, **changes):
    written = yaml.safe_load(card(shared, NAME).read_text())
    paths = {key: f"{shared}/models/{written[key]}" for key in ("factory", "weights")}
    return written | paths | changes


@pytest.fixture
def cifar(shared):
    with np.load(reference_data(shared, NAME)["path"]) as file:
        return file["images"], file["labels"].astype(np.int64)


@pytest.mark.parametrize(
    ("relabel", "said"),
    [
        (lambda y: y + 1, "off by one.*first_label=1"),
        (lambda y: (y + 1) % 10, "off by one"),
        (lambda y: np.array([3, 7, 0, 9, 1, 8, 2, 5, 6, 4])[y], "class order"),
        (lambda y: np.array([0, 1, 2, 3, 4, 9, 5, 8, 6, 7])[y], "class order"),
        (lambda y: y[::-1].copy(), "no better than chance"),
        (lambda y: 5 * y, "10 classes"),
    ],
)
def test_wrong_labels(shared, cifar, relabel, said):
    with pytest.raises(RobenchError, match=said):
        evaluate(card(shared, NAME), (cifar[0], relabel(cifar[1])))


def test_normalisation_missing_or_doubled(shared, cifar):
    with pytest.raises(RobenchError, match="Normalisation looks missing"):
        evaluate(changed_card(shared, mean=None, std=None), cifar)
    inner = load_model(card(shared, NAME)).module
    with pytest.raises(RobenchError, match="Normalisation looks doubled"):
        evaluate(Pipeline(inner, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]), cifar)


def test_expected_accuracy(shared, cifar):
    with pytest.raises(RobenchError, match=r"far from its expected_accuracy of 99\.9%"):
        evaluate(changed_card(shared, expected_accuracy=0.999, std=[0.4] * 3), cifar)
    summary = evaluate(changed_card(shared, expected_accuracy=0.92), cifar, "fgsm", 0).summary
    assert summary["accuracy"][0] == 0.915


def test_a_bad_last_model_stops_the_run_before_the_first_is_attacked(tmp_path):
    model, x, y = convnet()
    for bad, said in [
        (convnet(shape=(1, 12, 12))[0][1:], "fails on images of 3x12x12"),
        (Wrapped(model, lambda model, x: model(x)[..., None]), "two classes or more"),
        (Wrapped(model, lambda model, x: model(x) * np.nan), "no finite"),
        (Wrapped(model, lambda model, x: model(x).detach()), "No gradient flows"),
    ]:
        with pytest.raises(RobenchError, match=said):
            evaluate({"good": model, "bad": bad}, (x, y), out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_accuracy_test_can_be_waived():
    model, x, y = convnet()
    assert evaluate(model, (x, (y + 3) % 10), preflight=False).summary["accuracy"][0] == 0


@pytest.mark.full
def test_every_layout_gives_the_same_verdicts(shared, tmp_path):
    table = pd.read_csv(shared / "data/nips2017/images.csv")[:24]
    photos = [shared / f"data/nips2017/images/{name}.jpg" for name in table["ImageId"]]
    labels = table["TrueLabel"] - 1
    for at, (photo, label) in enumerate(zip(photos, labels, strict=True)):
        for root in ["all", "ten"] if label in labels.unique()[:10] else ["all"]:
            folder = tmp_path / root / imagenet_classes().wordnet_ids[label]
            folder.mkdir(parents=True, exist_ok=True)
            (folder / photos[at].name).write_bytes(photo.read_bytes())
    pd.DataFrame({"path": list(map(str, photos)), "label": labels}).to_csv(tmp_path / "list.csv")
    cells = [{"bytes": photo.read_bytes(), "path": photo.name} for photo in photos]
    pd.DataFrame({"image": cells, "label": labels}).to_parquet(tmp_path / "set.parquet")

    def verdicts(name, path):
        data = {"name": name, "path": tmp_path / path}
        records = evaluate(card(shared, "squeezenet1_1"), data, "pgd", 0.15 / 255).records
        return records.set_index(records["image_id"].str.extract(r"(\w{16})")[0])["prediction"]

    expected = verdicts("folder", "all")
    for layout in (("csv", "list.csv"), ("parquet", "set.parquet"), ("folder", "ten")):
        found = verdicts(*layout)
        assert len(found) >= 10 and found.equals(expected[found.index])
