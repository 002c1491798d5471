"""CIFAR-10-C, CIFAR-100-C and ImageNet-C, in which each corruption and severity is a data set."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from robench.data.array_files import read_array
from robench.data.arrays import array_source
from robench.data.folder import class_folders
from robench.data.opening import HeldData, checked_data_settings
from robench.data.source import DataSettings, Source, existing_folder
from robench.data.standard import declared_classes
from robench.spec.classes import imagenet_classes
from robench.spec.corruptions import COMMON, EXTRA, SEVERITIES, Corruption
from robench.spec.errors import RobenchError

ARCHIVES = ("", "noise", "blur", "weather", "digital", "extra")  # ImageNet-C may unpack into these


def refuse(settings: DataSettings) -> Source:
    raise RobenchError(
        f"dataset={settings['name']} holds 75 sets of corrupted images. Use it with "
        f"`robench corruptions`, and attack dataset={settings['spec']['clean']}."
    )


class PublishedSet:
    def __init__(self, settings: DataSettings) -> None:
        self.settings, spec = settings, settings["spec"]
        root = existing_folder(settings, f"the folder {spec['places'][0]}, which is not downloaded")
        self.folder = next(filter(Path.is_dir, (root / place for place in [*spec["places"], ""])))
        self.in_arrays = "classes" in spec
        everything = (Corruption(name, level) for name in COMMON + EXTRA for level in SEVERITIES)
        self.places = {one: place for one in everything if (place := self._place(one))}
        if not self.places:
            example = "fog.npy and labels.npy" if self.in_arrays else "fog/1/n01440764/"
            raise RobenchError(
                f"{self.folder} holds no corruptions of {settings['name']}. Set dataset.path to "
                f"the unpacked folder, with {example} and the like."
            )

    @classmethod
    def named_by(cls, data: Any) -> "PublishedSet | None":
        """None for any other data, whose corruptions must be generated."""
        settings = checked_data_settings(data) if isinstance(data, str | Path | Mapping) else None
        return cls(settings) if settings and "clean" in settings["spec"] else None

    def hold(self, corruption: Corruption) -> HeldData:
        place = self.places[corruption]
        if self.in_arrays:
            return HeldData(self.settings, self._rows(place, corruption.severity))
        source = replace(class_folders(place), classes=imagenet_classes(), cropped=True)
        return HeldData(self.settings, source)

    def _place(self, corruption: Corruption) -> Path | None:
        name, severity = corruption
        places = [self.folder / archive / name / str(severity) for archive in ARCHIVES]
        places = [self.folder / f"{name}.npy"] if self.in_arrays else places
        return next(filter(Path.exists, places), None)

    def _rows(self, file: Path, severity: int) -> Source:
        if not (labelled := file.with_name("labels.npy")).is_file():
            raise RobenchError(f"{file.parent} has no labels.npy. Copy it from the archive.")
        images, labels = read_array(file, "images"), read_array(labelled, "labels")
        size, spare = divmod(len(images), len(SEVERITIES))
        if spare or len(labels) != len(images):
            raise RobenchError(
                f"{file} has {len(images)} images for {len(labels)} labels. The published files "
                "have as many of each, with five severities one after the other."
            )
        rows = slice((severity - 1) * size, severity * size)
        source = array_source(images[rows], labels[rows], white=self.settings["white_level"])
        return replace(source, classes=declared_classes(self.settings["name"]))
