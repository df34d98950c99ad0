"""A folder of class folders, or of splits that hold class folders, as a dataset."""

import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

from torch.utils.data import DataLoader

from noisyfilter.data.datasets import DatasetSamples, Reading
from noisyfilter.data.keys import Keys
from noisyfilter.data.pixels import PixelRange
from noisyfilter.data.targets import Classes
from noisyfilter.data.tensors import as_tensor, channels_first, opaque
from noisyfilter.runtime.console import progress
from noisyfilter.runtime.extras import require

# No embedder looks at more than this, and JPEG decodes several times faster when asked for less.
DRAFT_SIZE = (512, 512)
_LITTER = ("thumbs.db", "desktop.ini", "__macosx")
_SPLIT_NAME = re.compile(
    r"(?<![a-z])(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval(uation)?|holdout)(set)?(?![a-z])",
    re.IGNORECASE,
)


class ClassFolders:
    """Serves (RGB image, class). A file that lies directly in a split is unlabeled.

    Attributes:
        paths: The samples, relative to the root.
        splits: The split of each, or None if the top level is classes.
        files: Everything under the root that is not a folder, hidden files included.
        folders: The real paths of all folders, since links may lead anywhere.
        unreadable: The files that were left out, with the reason.
    """

    def __init__(self, root: Path, has_splits: bool | None = None) -> None:
        require("PIL.Image", "report")
        self.root = root
        self.folders: set[Path] = set()
        self.files = list(self._walk(root, "", ()))
        wanted = [path for path in self.files if _is_wanted(path)]
        has_splits = _has_splits(wanted) if has_splits is None else has_splits
        self._class_level = int(has_splits)
        with ThreadPoolExecutor() as pool:
            faults = list(progress(pool.map(self._fault, wanted), "Checking files", len(wanted)))
        outcomes = dict(zip(wanted, faults, strict=True))
        self.paths = [path for path, fault in outcomes.items() if fault is None]
        self.unreadable = {path: fault for path, fault in outcomes.items() if fault}
        self.splits = [path.split("/")[0] for path in self.paths] if has_splits else None

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, str]:
        return open_image(self.root / self.paths[index]), self.label(index)

    def label(self, index: int) -> str:
        folders = self.paths[index].split("/")[self._class_level : -1]
        return folders[0] if folders else ""

    def moved(self, index: int, label: str) -> str:
        """The path that a sample has under another label."""
        *folders, name = self.paths[index].split("/")
        folders[self._class_level : self._class_level + 1] = [label]
        return "/".join([*folders, name])

    def _walk(self, folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
        real = folder.resolve()
        if any(ancestor.is_relative_to(real) for ancestor in above):  # A link that leads back up.
            return
        self.folders.add(real)
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if os.path.isdir(entry):
                yield from self._walk(Path(entry), f"{prefix}{entry.name}/", (*above, real))
            else:
                yield prefix + entry.name

    def _fault(self, path: str) -> str | None:
        if "/" not in path:
            return "not in a class folder"
        if not os.path.isfile(self.root / path):
            return "not a regular file"
        try:
            open_image(self.root / path)
        except Exception as error:  # Pillow's decoders raise many kinds.
            return str(error).replace(f"{self.root}/", "") or type(error).__name__
        return None


class FolderSamples(DatasetSamples):
    """Their labels and keys are known without opening a file."""

    def __init__(self, images: ClassFolders, workers: int = 0, seed: int = 0) -> None:
        if not len(images):
            raise ValueError(
                f"{images.root} has no readable image in a class folder, like cat/1.jpg."
            )
        loader: Any = DataLoader(cast(Any, images), 64, num_workers=workers)
        super().__init__(images, None, Reading.of(loader), seed=seed)
        self._labels = Classes.read([images.label(index) for index in range(len(images))])
        self._labels.check()
        self.splits, root = images.splits, os.path.abspath(images.root)
        self.keys = Keys.of_files([os.path.join(root, path) for path in images.paths], root)


def open_image(path: Path) -> Any:
    with require("PIL.Image", "report").open(path) as image:
        image.draft(None, DRAFT_SIZE)
        upright = require("PIL.ImageOps", "report").exif_transpose(image)
    if upright.mode == "F" or upright.mode.startswith("I"):  # A plain convert would clip these.
        return PixelRange.of(channels_first(as_tensor(upright)[None])).picture(upright)
    return opaque(upright)


def _is_wanted(path: str) -> bool:
    return not any(part.startswith(".") or part.lower() in _LITTER for part in path.split("/"))


def _has_splits(paths: list[str]) -> bool:
    """Most folders with folders in them are named like splits. "train" may be a vehicle, too."""
    parts = [path.split("/") for path in paths]
    flat, nested = ({p[0] for p in parts if (len(p) > 2) == deep and p[1:]} for deep in (0, 1))
    named = set(filter(_SPLIT_NAME.search, flat | nested))
    return bool(named & nested) and 2 * len(named) >= len(flat | nested)
