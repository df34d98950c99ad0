"""A folder of class folders, as a dataset."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from noisyfilter.data.pixels import PixelRange
from noisyfilter.data.tensors import as_tensor, channels_first
from noisyfilter.runtime.console import progress
from noisyfilter.runtime.extras import require

# No embedder looks at more than this, and JPEG decodes several times faster when asked for less.
DRAFT_SIZE = (512, 512)
_LITTER = ("thumbs.db", "desktop.ini", "__macosx")


class ClassFolders:
    """Serves (RGB image, folder name). ``unreadable`` maps the files left out to the reason."""

    def __init__(self, root: Path) -> None:
        require("PIL.Image", "report")
        self._root = root
        entries = sorted(path for path in root.iterdir() if _is_wanted(Path(path.name)))
        files = [
            path.relative_to(root)
            for folder in entries
            for path in sorted(folder.rglob("*"))
            if not path.is_dir() and _is_wanted(path.relative_to(root))
        ]
        with ThreadPoolExecutor() as pool:
            faults = list(progress(pool.map(self._fault, files), "Checking files", len(files)))
        outcomes = {path.as_posix(): fault for path, fault in zip(files, faults, strict=True)}
        self.paths = [path for path, fault in outcomes.items() if fault is None]
        self.unreadable = {path: fault for path, fault in outcomes.items() if fault}
        self.unreadable |= {p.name: "not in a class folder" for p in entries if not p.is_dir()}

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, str]:
        return self._open(self.paths[index]), self.paths[index].split("/")[0]

    def _open(self, path: str | Path) -> Any:
        with require("PIL.Image", "report").open(self._root / path) as image:
            image.draft(None, DRAFT_SIZE)
            upright = require("PIL.ImageOps", "report").exif_transpose(image)
        if upright.mode == "F" or upright.mode.startswith("I"):  # A plain convert would clip these.
            return PixelRange.of(channels_first(as_tensor(upright)[None])).picture(upright)
        return upright.convert("RGB")

    def _fault(self, path: Path) -> str | None:
        if not (self._root / path).is_file():
            return "not a regular file"
        try:
            self._open(path)
        except Exception as error:  # Pillow's decoders raise many kinds.
            return str(error).replace(f"{self._root}/", "") or type(error).__name__
        return None


def _is_wanted(path: Path) -> bool:
    return not any(part.startswith(".") or part.lower() in _LITTER for part in path.parts)
