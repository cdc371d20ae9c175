"""Finding the images in a file, a folder or a zip."""

import hashlib
import os
import re
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from ...errors import CytolabError, some_of
from ...outputs import is_own_folder
from ...storage import atomic, cached
from .images import IMAGE_SUFFIXES, is_dicom
from .layouts.contents import MASK_ENDING, Pictures, without_suffix

MAX_UNPACKED_BYTES = 50 * 2**30
MAX_ZIP_ENTRIES = 2_000_000


def open_root(path: Path | str, key: str = "input") -> Path:
    """The file or folder itself; for a zip, the folder that it is unpacked to. `key` is the setting to blame."""
    path = Path(path).expanduser()
    if not path.exists():
        raise CytolabError(f"{path} does not exist; set {key} to a file, folder or zip that does")
    if not (path.is_file() and path.suffix.lower() == ".zip"):
        return path
    folder = _unpack(path)
    inside = [entry for entry in folder.iterdir() if not is_clutter(entry.name)]
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder


def list_files(root: Path) -> dict[str, Path]:
    """Every file under `root` by its path from there, in order, without clutter and cytolab's own output folders."""
    if root.is_file():
        return {clean_name(root.name): root}
    return {clean_name(name): Path(path) for name, path in sorted(_walk(str(root), "", {os.path.realpath(root)}))}


def open_images(path: Path | str, key: str = "input") -> tuple[dict[str, Path], dict[str, Path]]:
    """The images of a file, folder or zip by name, and the masks that lie beside them. Prints what it passes over."""
    images, masks, notes = images_and_notes(path, key)
    print("".join(f"Note: {note}\n" for note in notes), end="")
    return images, masks


def images_and_notes(path: Path | str, key: str = "input") -> tuple[dict[str, Path], dict[str, Path], list[str]]:
    root = open_root(path, key)
    if root.is_file():
        stem = root.stem.casefold()
        beside = {
            clean_name(file.name): file for file in root.parent.iterdir() if file.name.casefold().startswith(stem)
        }
        return list_files(root), Pictures(only_images(beside)).masks, []
    refuse_own_folder(root, key)
    files = list_files(root)
    pictures = find_pictures(files, path, key)
    return pictures.cells, pictures.masks, passed_over(files, pictures)


def find_pictures(files: dict[str, Path], root: Path | str, key: str) -> Pictures:
    if not (pictures := Pictures(only_images(files))).cells:
        held = f", only {some_of(files, 3)}" if files else ""
        raise CytolabError(f"{root} holds no images{held}; set {key} to BMP, PNG, JPEG, TIFF, WebP or DICOM files")
    return pictures


def passed_over(files: dict[str, Path], pictures: Pictures, used: Collection[Path] = ()) -> list[str]:
    """Notes that count every file which is not taken for a cell. `used` are files that were read as something else."""
    notes = []
    if masks := pictures.not_cells:
        notes.append(f"Took {len(masks):,} of the images for masks or previews, not for cells: {some_of(masks, 3)}.")
    if others := sorted(files.keys() - pictures.files.keys()):
        slides = tuple(f"{name[:-5]}/" for name in pictures.files if name[-5:].lower() == ".mrxs")
        read = {path.absolute() for path in used}
        others = [name for name in others if not name.startswith(slides) and files[name].absolute() not in read]
    if others:
        suffixes = Counter(files[name].suffix.lower() or "with no suffix" for name in others)
        counts = some_of((f"{count:,} {suffix}" for suffix, count in suffixes.most_common()), 8)
        notes.append(
            f"Passed over {len(others):,} of the files, in no known image format ({counts}): {some_of(others, 3)}."
        )
    return notes


def refuse_own_folder(root: Path, key: str) -> None:
    if is_own_folder(root):
        raise CytolabError(f"{root} holds cytolab's own output, not cells; set {key} to the folder of your images")


def find_images(path: Path | str, key: str = "input") -> dict[str, Path]:
    return open_images(path, key)[0]


def only_images(files: dict[str, Path]) -> dict[str, Path]:
    return {
        name: path
        for name, path in files.items()
        if path.suffix.lower() in IMAGE_SUFFIXES or (path.name != "DICOMDIR" and path.is_file() and is_dicom(path))
    }


def match_masks(images: dict[str, Path], folder: Path | str, key: str) -> dict[str, list[Path]]:
    """Each image's masks in `folder`: of the same stem, perhaps with a mask ending or a number (`x_0`, `x_1`)."""
    files = only_images(list_files(open_root(folder, key)))
    own = {path.resolve() for path in images.values()}
    wanted = {without_suffix(name).rpartition("/")[2] for name in images}
    found: dict[str, list[tuple[str, Path]]] = {}
    for name, path in files.items():
        parent, _, stem = without_suffix(name).rpartition("/")
        owner = next((s for s in (stem, MASK_ENDING.sub("", stem), re.sub(r"_\d+$", "", stem)) if s in wanted), None)
        if owner is not None and path.resolve() not in own:
            found.setdefault(owner, []).append((parent, path))
    matched: dict[str, list[Path]] = {}
    for name in images:
        parent, _, stem = without_suffix(name).rpartition("/")
        candidates = found.get(stem, [])
        if len({at for at, _ in candidates}) > 1:
            candidates = [(at, path) for at, path in candidates if _pairing_key(f"{at}/") == _pairing_key(f"{parent}/")]
        if not candidates:
            raise CytolabError(f"{folder} has no mask for {name}; add one of the same name, or set {key} elsewhere")
        matched[name] = [path for _, path in candidates]
    return matched


def clean_name(name: str) -> str:
    """macOS stores accents apart from their letters, and Windows writes backslashes."""
    return unicodedata.normalize("NFC", name).replace("\\", "/")


def _pairing_key(stem: str) -> str:
    *folders, last = stem.split("/")
    return "/".join([*(part for part in folders if part and part not in ("mask", "masks", "image", "images")), last])


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.casefold() in ("__macosx", "thumbs.db", "desktop.ini", "@eadir")


def is_passed_over(folder: Path) -> bool:
    """Clutter, cytolab's own output, and a folder such as runs/ that holds nothing else."""
    if is_clutter(folder.name) or is_own_folder(folder):
        return True
    inner = [entry for entry in folder.iterdir() if not is_clutter(entry.name)]
    return bool(inner) and all(entry.is_dir() and is_own_folder(entry) for entry in inner)


def _walk(folder: str, prefix: str, above: set[str]) -> Iterator[tuple[str, str]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_clutter(entry.name):
                continue
            if not entry.is_dir():
                yield prefix + entry.name, entry.path
            elif is_own_folder(Path(entry.path)):
                print(f"Note: passed over {entry.path}, which cytolab wrote.")
            elif (real := os.path.realpath(entry.path)) not in above:  # a link may point back up
                yield from _walk(entry.path, f"{prefix}{entry.name}/", above | {real})


def _unpack(path: Path) -> Path:
    try:
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
            entries = archive.infolist()
            if sum(entry.file_size for entry in entries) > MAX_UNPACKED_BYTES or len(entries) > MAX_ZIP_ENTRIES:
                raise CytolabError(
                    f"{path} unpacks to over {MAX_UNPACKED_BYTES // 2**30} GiB or {MAX_ZIP_ENTRIES:,} files, "
                    "the limit; unpack it yourself and give the folder"
                )
            for entry in entries:
                entry.filename = clean_name(entry.filename)
                if entry.filename.startswith("/") or ".." in entry.filename.split("/"):
                    raise CytolabError(f"{path} has the entry {entry.filename}, outside its own folder; zip it again")
            content = hashlib.sha256(repr([(e.filename, e.CRC, e.file_size) for e in entries]).encode()).hexdigest()

            def extract(folder: Path) -> None:
                folder.mkdir()
                archive.extractall(folder, entries)

            folder = cached(f"zips/{content[:24]}", extract)
            for entry in entries:  # clusters purge old files from their scratch space, one by one
                file = folder / entry.filename
                if not entry.is_dir() and not (file.is_file() and file.stat().st_size == entry.file_size):
                    with atomic(file) as draft:
                        draft.write_bytes(archive.read(entry))
            return folder
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, UnicodeDecodeError) as error:
        raise CytolabError(f"{path} cannot be unpacked ({error}); unpack it yourself and give the folder") from None
