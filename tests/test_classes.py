import json

import pytest
from timm.data import ImageNetInfo
from torchvision.models import ResNet18_Weights

from robench.spec.classes import Classes, imagenet_classes, read_classes
from robench.spec.errors import RobenchError

IMAGENET = imagenet_classes()


def test_imagenet_is_in_the_order_of_pretrained_models():
    assert list(IMAGENET.wordnet_ids) == ImageNetInfo("imagenet-1k").label_names()
    assert IMAGENET.names[207] == "golden retriever"


@pytest.mark.parametrize(
    "given",
    ["great white shark", "Great_White_Shark", "man-eater", "N01484850", "n01484850-shark", "2", 2],
)
def test_a_class_is_found_by_name_synonym_id_or_number(given):
    assert IMAGENET.index(given) == 2


def test_a_name_outranks_another_classs_synonym():
    assert IMAGENET.index("missile") == 657


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("crane", "134.*517"),
        ("maillot", "638.*639"),
        ("golden retreiver", "Did you mean 'golden retriever'"),
        (1000, "0 to 999"),
        (-1, "0 to 999"),
    ],
)
def test_ambiguous_and_unknown_classes_are_refused(given, message):
    with pytest.raises(RobenchError, match=message):
        IMAGENET.index(given)


def test_imagenet_is_recognised_only_in_its_order():
    torchvisions = ResNet18_Weights.DEFAULT.meta["categories"]
    for names in (torchvisions, IMAGENET.names, IMAGENET.synonyms, IMAGENET.wordnet_ids):
        assert Classes.of(names) == IMAGENET
    swapped = Classes.of([torchvisions[1], torchvisions[0], *torchvisions[2:]])
    assert swapped.index("tench") == 1
    assert Classes.of(["background", *torchvisions]).index("n01440764") == 1


def test_wordnet_ids_bring_their_names():
    classes = Classes.of(["n02102040", "n01440764", "n99999999 gadget"])
    assert classes.names == ("English springer", "tench", "gadget")
    assert classes.index("Tinca tinca") == 1


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "cat\nsea lion\n"),
        ("classes.txt", '\ufeffcat\r\n\r\n"sea lion"\r\n'),
        ("classes.csv", "My classes;\nindex;name\n1;sea lion\n0;cat\n;\n"),
        ("classes.csv", "Name,Note,Index\nsea lion,checked,1.0\ncat,,0.0\n"),
        ("classes.csv", "Class\ncat\nsea lion\n"),
        ("classes.txt", "1: cat\n2: sea lion"),
        ("classes.json", json.dumps(["cat", "sea lion"])),
        ("classes.json", json.dumps({"1": "sea lion", "0": "cat"})),
        ("classes.json", json.dumps({"sea lion": 1, "cat": 0})),
    ],
)
def test_class_files(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_classes(tmp_path / name).names == ("cat", "sea lion")


def test_names_may_start_with_numbers(tmp_path):
    (tmp_path / "signs.txt").write_text("30 km/h\n20 km/h\n")
    assert read_classes(tmp_path / "signs.txt").names == ("30 km/h", "20 km/h")


def test_a_table_of_classes_may_have_no_gaps(tmp_path):
    (tmp_path / "classes.csv").write_text("index,name\n0,cat\n2,dog\n")
    with pytest.raises(RobenchError, match="without gaps"):
        read_classes(tmp_path / "classes.csv")


def test_an_unreadable_class_file_is_named(tmp_path):
    (tmp_path / "wide.txt").write_text("cat\ndog", encoding="utf-16")
    for name in ("wide.txt", "absent.txt"):
        with pytest.raises(RobenchError, match=f"{name}.*UTF-8"):
            read_classes(tmp_path / name)
