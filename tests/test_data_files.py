"""Layouts of image files: class folders, label files, ImageNet and Parquet."""

import io
import json
import re
import shlex
import shutil
import struct
import tarfile
import unicodedata
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import torch
import yaml
from PIL import Image

from robench.data import open_images, read_photo
from robench.spec.classes import Classes, imagenet_classes
from robench.spec.errors import RobenchError
from robench.spec.pixels import Preprocessing

IMAGENET = imagenet_classes()
WNIDS = IMAGENET.wordnet_ids
PLAIN = Preprocessing()
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 8, 3), np.uint8)
LABELS = [0, 2, 10, 207]


def opened(name, path, classes=IMAGENET, preprocessing=PLAIN, **settings):
    return open_images({"name": name, "path": path, **settings}, preprocessing, classes, 0)


def pixels_of(images):
    return images.read(range(len(images))).pixels.permute(0, 2, 3, 1).numpy()


def assert_clean(images):
    order = np.argsort(images.labels)
    assert images.labels[order].tolist() == LABELS
    np.testing.assert_array_equal(pixels_of(images)[order], PIXELS)


def encoded(image, kind="PNG", **options):
    content = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        content, kind, **options
    )
    return content.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_images(root, names):
    for name, image in zip(names, PIXELS, strict=False):
        write(root / name, encoded(image))
    return root


def write_parquet(path, labels=LABELS, names=None, images=None, **columns):
    images = images or [{"bytes": encoded(one), "path": None} for one in PIXELS]
    table = pa.table({"image": images, "label": labels, **columns})
    if names:
        info = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(info)})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=100)
    return path


@pytest.fixture
def folders(tmp_path):
    return write_images(tmp_path / "val", [f"{WNIDS[n]}/im{n}.JPEG" for n in LABELS])


@pytest.mark.parametrize(
    "names",
    [
        [WNIDS[label] for label in LABELS],
        ["Tench", "great_white_shark", "Fringilla montifringilla", "golden retriever"],
        ["0", "2", "10", "207"],
    ],
)
def test_class_folders_map_by_id_name_or_number(tmp_path, names):
    write_images(tmp_path, [f"{name}/deeper/a.PNG" for name in names])
    for junk in (".DS_Store", "__MACOSX/x.png", f"{names[0]}/._a.png", f"{names[0]}/Thumbs.db"):
        write(tmp_path / junk, "junk")
    assert_clean(opened("folder", tmp_path))


def test_numbered_folders_need_no_class_names(tmp_path):
    write_images(tmp_path, [f"{label}/a.png" for label in LABELS])
    assert opened("folder", tmp_path, None).labels.tolist() == LABELS


def test_labels_follow_the_models_own_order(folders):
    by_id = Classes.of([WNIDS[label] for label in reversed(LABELS)])
    for classes in (by_id, Classes.of(by_id.names)):
        assert opened("folder", folders, classes).labels.tolist() == [3, 2, 1, 0]


def test_named_folders_need_a_class_order(folders):
    with pytest.raises(RobenchError, match=r"does not name its classes.*dataset\.classes"):
        opened("folder", folders, None)
    settings = {"name": "folder", "path": folders, "classes": "imagenet"}
    assert_clean(open_images(settings, PLAIN, None, 0))
    assert_clean(opened("imagenet", folders.parent, None))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("crane/a.png", "crane/a.png.*134.*517"),
        ("goldfsh/a.png", "Did you mean 'goldfish'"),
        ("1000/a.png", "first_label=1"),
        ("a.png", "in no class folder"),
        ("val/0/a.png", "dataset.split to val"),
    ],
)
def test_folder_mistakes_are_named(tmp_path, name, message):
    with pytest.raises(RobenchError, match=message):
        opened("folder", write_images(tmp_path, [name]))


def test_scoring_over_a_subset_is_recorded_and_ignores_the_limit(folders):
    every, subset = (opened("folder", folders, logits=one, limit=1) for one in ("all", "subset"))
    assert (every.logits, subset.logits) == (None, LABELS)
    assert subset.description["logits"] == "subset"
    assert every.hashes != subset.hashes


def test_ids_and_hashes_survive_a_move_and_notice_changes(folders, tmp_path):
    before = opened("folder", folders)
    moved = Path(shutil.move(folders, tmp_path / "elsewhere"))
    after = opened("folder", moved)
    assert (after.ids, after.hashes) == (before.ids, before.hashes)
    write(moved / after.ids[0], encoded(PIXELS[1]))
    (moved / WNIDS[2]).rename(moved / WNIDS[3])
    same = np.array(opened("folder", moved).hashes) == before.hashes
    assert same.tolist() == [False, False, True, True]


def test_every_colour_mode_becomes_rgb(tmp_path):
    photo = Image.fromarray(PIXELS[0])
    kinds = {"1": "PNG", "CMYK": "JPEG", "L": "PNG", "LA": "PNG", "P": "GIF", "RGBA": "PNG"}
    for mode, kind in kinds.items():
        write(tmp_path / f"0/{mode}.{kind}", encoded(photo.convert(mode), kind))
    images = opened("folder", tmp_path)
    expected = [Image.open(tmp_path / id_).convert("RGB") for id_ in images.ids]
    np.testing.assert_array_equal(pixels_of(images), expected)


def test_grey_files_stay_grey_and_keep_their_depth(tmp_path):
    deep = PIXELS[0, ..., 0].astype(np.uint16) * 200
    write(tmp_path / "0/a.png", encoded(deep))
    write(tmp_path / "0/b.png", encoded(PIXELS[1, ..., 0]))
    pixels = pixels_of(opened("folder", tmp_path))
    np.testing.assert_allclose(pixels.squeeze(3), [deep / 65535, PIXELS[1, ..., 0] / 255], 1e-6)


@pytest.mark.parametrize("content", [b"", b"<html>", encoded(PIXELS[0])[:90], b"%!PS-Adobe-3.0"])
def test_a_corrupt_image_is_named_or_skipped_on_request(folders, content):
    write(folders / WNIDS[0] / "im0.JPEG", content)
    with pytest.raises(RobenchError, match=r"im0\.JPEG.*skip_corrupt=true"):
        pixels_of(opened("folder", folders))
    images = opened("folder", folders, skip_corrupt=True)
    assert (len(images), images.read([2, 0]).skipped) == (4, [0])
    assert images.read([0]).pixels.shape == (0, 3, 6, 8)
    np.testing.assert_array_equal(pixels_of(images), PIXELS[1:])


@pytest.mark.parametrize("side", [9000, 100_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    content = encoded(PIXELS[0])
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    content = content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    with pytest.raises(RobenchError, match="limit of 80,000,000"):
        read_photo(write(tmp_path / "huge.png", content), PLAIN)


def test_mixed_sizes_need_a_crop(folders):
    write(folders / WNIDS[207] / "wide.png", encoded(np.tile(PIXELS[0], (1, 2, 1))))
    with pytest.raises(RobenchError, match=r"wide\.png is 6x16.*crop"):
        opened("folder", folders).read([4])
    assert pixels_of(opened("folder", folders, IMAGENET, Preprocessing(5, 4))).shape == (5, 4, 4, 3)


def test_a_photo_is_read_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    photo = read_photo(write(tmp_path / "a.png", encoded(PIXELS[0], exif=exif)), PLAIN)
    np.testing.assert_array_equal(photo[0].permute(1, 2, 0), PIXELS[0, ::-1, ::-1])
    assert read_photo(None, Preprocessing(32, 28, channels=1)).shape == (1, 1, 28, 28)


def with_orientation(image, orientation, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(image, kind, exif=exif, lossless=True)


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF"])
def test_users_photos_are_upright_in_every_orientation(tmp_path, kind):
    photo, across = PIXELS[0], PIXELS[0].transpose(1, 0, 2)
    stored = [photo, photo[:, ::-1], photo[::-1, ::-1], photo[::-1]]
    stored += [across, across[::-1], across[::-1, ::-1], across[:, ::-1]]
    contents = [with_orientation(one, n, kind) for n, one in enumerate(stored, 1)]
    for number, content in enumerate(contents):
        write(tmp_path / f"all/0/{number}.{kind}", content)
    write(tmp_path / "a.csv", "".join(f"all/0/{n}.{kind},0\n" for n in range(8)))
    write_parquet(tmp_path / "a.parquet", [0] * 8, images=contents)
    for layout, path in {"folder": "all", "csv": "a.csv", "parquet": "a.parquet"}.items():
        np.testing.assert_array_equal(pixels_of(opened(layout, tmp_path / path)), [photo] * 8)


def test_standard_sets_keep_their_decoding_and_only_changed_pixels_change_hashes(folders):
    write(folders / WNIDS[2] / "im2.JPEG", with_orientation(PIXELS[1], 3, "JPEG"))
    write(folders / WNIDS[10] / "im10.JPEG", encoded(np.dstack([PIXELS[2], PIXELS[0, ..., 0]])))
    standard = opened("imagenet", folders)
    published = [Image.open(folders / id_).convert("RGB") for id_ in standard.ids]
    np.testing.assert_array_equal(pixels_of(standard), published)
    as_before = opened("imagenette", folders.parent).hashes
    assert opened("folder", folders, upright=False, background="ignore").hashes == as_before
    white, black = (opened("folder", folders, background=one) for one in ("white", "black"))
    np.testing.assert_array_equal(pixels_of(white)[1], np.asarray(published[1])[::-1, ::-1])
    assert (np.array(white.hashes) == as_before).tolist() == [True, False, False, True]
    assert white.hashes[2] != black.hashes[2]


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "RGB", "L"])
def test_transparent_pixels_need_a_background(tmp_path, mode):
    image = Image.fromarray(np.array([[0, 100]], np.uint8)).convert(mode)
    options = {"transparency": image.getpixel((0, 0))} if "A" not in mode else {}
    if "A" in mode:
        image.putalpha(Image.fromarray(np.array([[0, 255]], np.uint8)))
    path = write(tmp_path / "0/a.png", encoded(image, **options))
    for skip in (False, True):
        with pytest.raises(RobenchError, match=r"a\.png has transparent.*dataset\.background"):
            pixels_of(opened("folder", tmp_path, skip_corrupt=skip))
    for data in ([(Image.open(path), 0)], {"name": "folder", "path": tmp_path, "background": "x"}):
        with pytest.raises(RobenchError, match=r"dataset\.background"):
            open_images(data, PLAIN, None, 0)
    for background, behind in {"white": 255, "#404040": 64, "ignore": 0}.items():
        pixels = pixels_of(opened("folder", tmp_path, background=background))
        assert pixels[0, 0, :, 0].tolist() == [behind, 100]
    assert read_photo(path, PLAIN, "white")[0, 0, 0].tolist() == [255, 100]


def test_namesakes_get_their_own_random_keys_whatever_is_chosen(tmp_path):
    names = ["0/0001.png", "1/0001.png", "1/a.jpg", "1/only.png"]
    root = write_images(tmp_path / "all", names)
    keys = dict(zip(names, [*names[:2], "a", "only"], strict=True))
    listed = write(tmp_path / "ids.txt", "1/0001.png")
    for choice in ({}, {"limit": 1, "shuffle": False}, {"subset": listed}):
        images = opened("folder", root, **choice)
        assert images.key_names == [keys[id_] for id_ in images.ids]


def test_the_place_tells_namesakes_apart_and_shows_no_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    plain, titled = (
        opened("folder", write_images(tmp_path / side / "val", ["0/a.png"]), title=title)
        for side, title in (("a", None), ("b", "Mine"))
    )
    assert (plain.description["place"], titled.description["place"]) == ("a/val", "b/val")
    assert (titled.description["title"], titled.hashes) == ("Mine", plain.hashes)


CSV = "path,label\nin/a.png,0\nin/b.png,2\nin/c.png,10\nin/d.png,207\n"


@pytest.fixture
def label_file(tmp_path):
    write_images(tmp_path / "in", ["a.png", "b.png", "c.png", "d.png"])
    return lambda text: write(tmp_path / "labels.csv", text)


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace(",", ";").replace("\n", "\r\n").replace("/", "\\"),
        CSV.replace(",", "\t"),
        CSV.replace(",", " , "),
        CSV.upper().replace("IN/", "in/"),
        "Labels, final version\n\n" + CSV.replace("\n", ",,\n,,,\n"),
        "sep=;\n" + CSV.replace(",", ";").replace("10", "10,0"),
        CSV.replace("path,label", "File Name,Class,Target").replace(".png", ""),
        CSV.replace("path,label\n", "").replace(",", " "),
        CSV.replace("path,label\n", "").replace("\n", ",3,4,50,60\n").replace(",", "\t"),
        CSV.replace("path,label\n", "").replace("\n", ",0.5,4\n").replace(",", " "),
        CSV.replace("path,label\n", "").replace("\n", ",checked,twice\n"),
        CSV.replace("in/", "IN/"),
        re.sub(r"\d+", lambda number: f"{int(number[0]):.18e}", CSV),
        CSV.replace(",0", ',"tench, Tinca tinca"').replace(",2\n", ",n01484850\n"),
    ],
)
def test_label_files_as_people_save_them(label_file, text):
    images = opened("csv", label_file(text))
    assert_clean(images)
    assert images.targets is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace("label", "kind"), "label_column"),
        (CSV.replace("label", "label,Label"), "Two columns"),
        (CSV.replace(",10", ","), "line 4.*no label"),
        (CSV.replace(",10", ",1,5"), "line 4.*more cells"),
        (CSV.replace(",10", ",1.5"), "c.png.*'1.5'"),
        (CSV.replace("c.png", "z.png"), "line 4.*no image"),
        (CSV.replace("c.png", "a.png"), "lines 2 and 4"),
        (CSV.encode("utf-16"), "CSV UTF-8"),
        ("path,label\n", "no rows"),
        ("", "no header"),
        ("in/a.png great white shark", "no header"),
    ],
)
def test_label_file_mistakes_are_named(label_file, text, message):
    with pytest.raises(RobenchError, match=message):
        opened("csv", label_file(text))


def test_label_files_with_own_columns_counting_and_absolute_paths(label_file, tmp_path):
    rows = [f"{n + 1},{tmp_path}/in/{c}.png,6\n" for c, n in zip("abcd", LABELS, strict=True)]
    columns = {"path_column": "where", "label_column": "kind", "target_column": "aim"}
    images = opened("csv", label_file("kind,where,aim\n" + "".join(rows)), first_label=1, **columns)
    assert_clean(images)
    assert images.ids == ["a.png", "b.png", "c.png", "d.png"]
    assert images.targets.tolist() == [5] * 4


@pytest.mark.parametrize(("typed", "stored"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_accents_match_however_they_are_composed(tmp_path, typed, stored):
    names = ["été/crème/café.png", "été/thé/한글.png"]
    write_images(tmp_path, [unicodedata.normalize(stored, name) for name in names])
    text = unicodedata.normalize(typed, f"{names[0]},crème\n{names[1]},thé")
    classes = Classes.of(unicodedata.normalize(typed, "thé crème").split())
    listed = opened("csv", write(tmp_path / "a.csv", text), classes)
    np.testing.assert_array_equal(pixels_of(listed), PIXELS[:2])
    subset = write(tmp_path / "ids.txt", unicodedata.normalize(typed, "crème/café.png\nthé"))
    folders = opened(
        "folder", tmp_path / unicodedata.normalize(stored, "été"), classes, subset=subset
    )
    assert listed.labels.tolist() == folders.labels.tolist() == [1, 0]


def test_the_white_level_scales_deep_files_alone(tmp_path):
    deep = PIXELS[0, ..., 0].astype(np.uint16) * 16
    for name, image in {"a.png": deep, "b.tiff": deep, "c.png": PIXELS[0, ..., 0]}.items():
        write(tmp_path / "0" / name, encoded(image, name[2:]))
    images = opened("folder", tmp_path, white_level=4080)
    np.testing.assert_allclose(pixels_of(images), [PIXELS[0, ..., :1] / 255] * 3, 1e-6)
    unchanged = np.array(images.hashes) == opened("folder", tmp_path).hashes
    assert unchanged.tolist() == [False, False, True]
    with pytest.raises(RobenchError, match=r"a\.png has values outside 0 to 1023.*white_level"):
        pixels_of(opened("folder", tmp_path, white_level=1023, skip_corrupt=True))


def test_deep_colour_is_refused_a_white_level(tmp_path):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">IIBB3x", 1, 1, 16, 2)
    parts = (header, b"IDAT" + zlib.compress(b"\0" + b"\x0f\xff" * 3), b"IEND")
    write(tmp_path / "0/a.png", b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts)))
    assert pixels_of(opened("folder", tmp_path)).max() == 15
    with pytest.raises(RobenchError, match="only the top 8 bits"):
        pixels_of(opened("folder", tmp_path, white_level=4095))


FLAT = [f"ILSVRC2012_val_{number:08}" for number in (1, 2, 3, 4)]


@pytest.fixture
def flat(tmp_path):
    return write_images(tmp_path, [f"val/{name}.JPEG" for name in FLAT])


def test_flat_imagenet_with_kaggles_labels(tmp_path):
    write_images(tmp_path / "ILSVRC/Data/CLS-LOC/val", [f"{name}.JPEG" for name in FLAT])
    with pytest.raises(RobenchError, match=r"dataset\.labels"):
        opened("imagenet", tmp_path)
    rows = [f"{name},{WNIDS[n]} 1 2 3 4 \n" for name, n in zip(FLAT, LABELS, strict=True)]
    write(tmp_path / "LOC_val_solution.csv", "ImageId,PredictionString\n" + "".join(rows[::-1]))
    assert_clean(opened("imagenet", tmp_path))
    listed = write(tmp_path / "ids.txt", f"{WNIDS[207]}/{FLAT[3]}.JPEG\r\n\r\n{FLAT[0]}\r\n")
    assert opened("imagenet", tmp_path, subset=listed).labels.tolist() == [207, 0]


def test_flat_imagenet_with_the_devkits_own_class_order(flat):
    devkit = flat / "ILSVRC2012_devkit_t12"
    write(devkit / "data/ILSVRC2012_validation_ground_truth.txt", "3\n1\n4\n2\n")
    with pytest.raises(RobenchError, match=r"meta\.mat"):
        opened("imagenet", flat)
    synsets = [(number, WNIDS[label]) for number, label in enumerate([2, 207, 0, 10], 1)]
    fields = [("ILSVRC2012_ID", object), ("WNID", object)]
    scipy.io.savemat(devkit / "data/meta.mat", {"synsets": np.array(synsets, fields)})
    assert_clean(opened("imagenet", flat))
    with tarfile.open(f"{devkit}.tar.gz", "w:gz") as archive:
        archive.add(devkit, devkit.name)
    shutil.rmtree(devkit)
    assert_clean(opened("imagenet", flat))


def test_id_lists_and_random_keys_fit_hugging_faces_names(flat):
    names = [f"{name}_{WNIDS[label]}.JPEG" for name, label in zip(FLAT, LABELS, strict=True)]
    contents = [{"bytes": encoded(one), "path": n} for one, n in zip(PIXELS, names, strict=True)]
    listed = write(flat / "ids.txt", f"{WNIDS[207]}/{FLAT[3]}.JPEG\n{names[1]}\n")
    hub = opened("parquet", write_parquet(flat / "a.parquet", images=contents), subset=listed)
    rows = [f"{name}.JPEG {label}\n" for name, label in zip(FLAT, LABELS, strict=True)]
    table = write(flat / "val/a.txt", "".join(rows))
    plain = opened("csv", table, subset=listed)
    assert hub.labels.tolist() == plain.labels.tolist() == [207, 2]
    assert hub.key_names == plain.key_names == [FLAT[3], FLAT[1]]


def test_a_subset_lists_images_or_classes(folders, tmp_path):
    listed = write(tmp_path / "ids.txt", f"{WNIDS[10]}\\im10.jpeg\n{WNIDS[2]}\n")
    assert opened("folder", folders, subset=listed).labels.tolist() == [10, 2]
    with pytest.raises(RobenchError, match=r"line 1.*matches no images"):
        opened("folder", folders, subset=write(listed, f"{WNIDS[2]}/im10.JPEG"))


def test_imagenette_maps_by_wordnet_id(folders, tmp_path):
    shutil.move(folders, write(tmp_path / "imagenette2-320/noisy.csv", "").parent)
    assert_clean(opened("imagenette", tmp_path))


def test_parquet_labels_map_by_the_names_in_its_metadata(tmp_path):
    names = [IMAGENET.synonyms[label] for label in reversed(LABELS)]
    images = opened("parquet", write_parquet(tmp_path / "a.parquet", [3, 2, 1, 0], names))
    assert_clean(images)
    assert images.ids == ["0", "1", "2", "3"]


def test_parquet_splits_and_shards(tmp_path):
    for shard, rows in enumerate([slice(0, 3), slice(3, 4)]):
        images = [encoded(one) for one in PIXELS[rows]]
        write_parquet(tmp_path / f"data/validation-{shard}.parquet", LABELS[rows], images=images)
    write_parquet(tmp_path / "data/test-0.parquet", [-1] * 4)
    assert_clean(opened("parquet", tmp_path, split="validation", limit=4))
    with pytest.raises(RobenchError, match="splits test, validation"):
        opened("parquet", tmp_path)
    with pytest.raises(RobenchError, match="-1, which marks unlabelled data"):
        opened("parquet", tmp_path, split="test")
    with pytest.raises(RobenchError, match="label_column to one of: image, label"):
        opened("parquet", tmp_path, split="test", label_column="kind")
    with pytest.raises(RobenchError, match="LFS pointer"):
        opened("parquet", write(tmp_path / "pointer.parquet", "version 1"))


def test_a_shuffled_limit_reads_each_row_group_once(tmp_path, monkeypatch):
    contents = [encoded(np.full((2, 2), row, np.uint8)) for row in range(250)]
    path = write_parquet(tmp_path / "a.parquet", list(range(250)), images=contents)
    groups, read = [], pq.ParquetFile.iter_batches

    def counted(file, size, row_groups, *args, **options):
        groups.extend(row_groups)
        return read(file, size, row_groups, *args, **options)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", counted)
    images = opened("parquet", path, limit=50)
    assert [images.read([at]).pixels.max() for at in range(50)] == images.labels.tolist()
    assert groups == [0, 1, 2]


def test_nips_photos_are_the_same_in_every_layout(shared, tmp_path):
    root = shared / "data/nips2017"
    table = pd.read_csv(root / "images.csv", dtype={"ImageId": str})
    labels, targets = (table[column] - 1 for column in ("TrueLabel", "TargetClass"))
    files = [root / "images" / f"{id_}.jpg" for id_ in table["ImageId"]]
    ten = sorted(set(labels))[::20][:10]
    for file, label in zip(files, labels, strict=True):
        for folder in ("all", "ten") if label in ten else ("all",):
            write(tmp_path / folder / WNIDS[label] / file.name, file.read_bytes())
    pd.DataFrame({"path": files, "label": labels, "target": targets}).to_csv(tmp_path / "a.csv")
    contents = [{"bytes": file.read_bytes(), "path": file.name} for file in files]
    write_parquet(tmp_path / "a.parquet", labels, IMAGENET.synonyms, contents, target=targets)

    preprocessing = Preprocessing(64, 56)
    clean = opened("nips2017", root, None, preprocessing)
    assert (clean.labels.tolist(), clean.targets.tolist()) == (list(labels), list(targets))
    pixels = clean.read(range(500)).pixels
    layouts = {"all": "folder", "ten": "folder", "a.csv": "csv", "a.parquet": "parquet"}
    for path, layout in layouts.items():
        images = opened(layout, tmp_path / path, IMAGENET, preprocessing)
        rows = [clean.ids.index(Path(id_).stem) for id_ in images.ids]
        assert len(set(rows)) == (labels.isin(ten).sum() if path == "ten" else 500)
        np.testing.assert_array_equal(images.labels, clean.labels[rows])
        assert torch.equal(images.read(range(len(rows))).pixels, pixels[rows])
        if layout != "folder":
            np.testing.assert_array_equal(images.targets, clean.targets[rows])


def test_the_examples_in_the_docs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs/data.md").read_text(encoding="utf-8")
    blocks = {kind: re.findall(f"```{kind}\n(.*?)```", page, re.S) for kind in ("csv", "python")}
    names = [f"val/{WNIDS[0]}/a.jpg", f"val/{WNIDS[1]}/b.jpg"]
    write_images(tmp_path / "photos", names)
    write_images(tmp_path / "imagenet", names)
    write(tmp_path / "photos/labels.csv", blocks["csv"][0])
    write(tmp_path / "my_data.py", blocks["python"][0])
    write(tmp_path / "ids.txt", "\n".join(name.removeprefix("val/") for name in names))
    contents = [encoded(one) for one in PIXELS[:2]]
    write_parquet(tmp_path / "hub/validation-0.parquet", [0, 1], images=contents)
    np.savez(tmp_path / "test.npz", images=PIXELS[:2], labels=[0, 1])
    np.save(tmp_path / "x.npy", PIXELS[:2])
    np.save(tmp_path / "y.npy", [0, 1])
    monkeypatch.chdir(tmp_path)
    commands = re.findall("^robench (.*)", page, re.M)
    assert commands
    for command in commands:
        given = dict(word.split("=") for word in shlex.split(command))
        settings = {
            key.removeprefix("dataset."): yaml.safe_load(value)
            for key, value in given.items()
            if key.startswith("dataset.")
        }
        images = open_images({"name": given["dataset"], **settings}, PLAIN, IMAGENET, 0)
        assert sorted(images.labels) == [0, 1], command
        np.testing.assert_array_equal(pixels_of(images), PIXELS[images.labels], command)
