"""CIFAR-10, MNIST and Fashion-MNIST, from the files that their makers publish."""

import gzip
import math
import tarfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from spectral_workflows.checks import Check, boolean, of_type
from spectral_workflows.inputs.dataset import Array, Contents, DataError

SETTINGS: dict[str, Check] = {"download": boolean, "url": of_type("text", str)}

_CIFAR_ARCHIVE = "cifar-10-binary.tar.gz"
_CIFAR_BATCHES = tuple(f"data_batch_{number}.bin" for number in range(1, 6))
_CIFAR_TEST = "test_batch.bin"
_CIFAR_RECORD = 1 + 3 * 32 * 32
_IDX_FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)


@dataclass(frozen=True)
class Release:
    """Where a data set is published, its files' checksums, and the subfolders that other tools unpack it to."""

    url: str
    checksums: Mapping[str, str]
    subfolders: tuple[str, ...]


def _idx_checksums(*md5: str) -> dict[str, str]:
    return {name: f"md5:{digest}" for name, digest in zip(_IDX_FILES, md5, strict=True)}


RELEASES = {
    "cifar10": Release(
        "https://www.cs.toronto.edu/~kriz/",
        {_CIFAR_ARCHIVE: "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
        ("cifar-10-batches-bin",),
    ),
    "mnist": Release(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        _idx_checksums(
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
        ("raw", "MNIST/raw"),
    ),
    "fashion_mnist": Release(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        _idx_checksums(
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
        ("raw", "FashionMNIST/raw"),
    ),
}


def cache_folder(kind: str) -> Path:
    import pooch

    return Path(pooch.os_cache("kernel-spectra")) / kind


def read_official(kind: str, folder: Path, download: bool = False, url: str | None = None) -> Contents:
    """Read a data set from a folder. With `download`, missing or damaged files are fetched into it first."""
    if download:
        _download(RELEASES[kind], folder, url)
    try:
        contents = _read_cifar(folder) if kind == "cifar10" else _read_idx_set(kind, folder)
    except (EOFError, gzip.BadGzipFile, tarfile.TarError, zlib.error) as error:
        raise DataError(f"a file in {folder} is damaged or cut short ({error}): download:true replaces it") from None
    if contents is None:
        first = next(iter(RELEASES[kind].checksums))
        pickled = kind == "cifar10" and any(folder.glob("cifar-10-*py*"))
        raise DataError(
            f"there is no {first} in {folder}{' (the Python version is pickled, so is never loaded)' * pickled}: "
            f"use {{name:{kind},folder:FOLDER}}, or {{name:{kind},download:true}} to fetch it"
        )
    return contents


def _download(release: Release, folder: Path, url: str | None) -> None:
    import pooch

    for name, checksum in release.checksums.items():
        source = f"{(url or release.url).rstrip('/')}/{name}"
        try:
            # pooch moves a file into place only after its checksum matches.
            pooch.retrieve(source, checksum, fname=name, path=folder)
        except (OSError, ValueError) as error:
            raise DataError(f"downloading {source} failed: {' '.join(str(error).split())}") from None


def _find(kind: str, folder: Path, *names: str) -> Path | None:
    places = (folder / sub / name for sub in ("", *RELEASES[kind].subfolders) for name in names)
    return next((place for place in places if place.is_file()), None)


def _read_cifar(folder: Path) -> Contents | None:
    names = (*_CIFAR_BATCHES, _CIFAR_TEST)
    batches = {name: path.read_bytes() for name in names if (path := _find("cifar10", folder, name))}
    archive = folder if folder.is_file() else folder / _CIFAR_ARCHIVE
    if len(batches) < len(names) and archive.is_file():
        # Members are read into memory, so no path in the archive is ever written to.
        with tarfile.open(archive, "r|*") as members:
            for member in members:
                if (name := PurePosixPath(member.name).name) in names and (file := members.extractfile(member)):
                    batches[name] = file.read()
    if not batches and not archive.is_file():
        return None
    if missing := [name for name in _CIFAR_BATCHES if name not in batches]:
        raise DataError(f"{folder} lacks {', '.join(missing)}, of CIFAR-10's binary version")

    def decode(*wanted: str) -> tuple[Array, Array]:
        for name in wanted:
            if len(batches[name]) % _CIFAR_RECORD or max(batches[name][::_CIFAR_RECORD], default=10) > 9:
                raise DataError(f"{name} in {folder} is damaged or cut short: it is not made of CIFAR-10 records")
        records = np.frombuffer(b"".join(batches.pop(name) for name in wanted), np.uint8).reshape(-1, _CIFAR_RECORD)
        return np.ascontiguousarray(records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)), records[:, 0]

    return Contents(*decode(*_CIFAR_BATCHES), *(decode(_CIFAR_TEST) if _CIFAR_TEST in batches else (None, None)))


def _read_idx_set(kind: str, folder: Path) -> Contents | None:
    arrays = []
    for name, dimensions in zip(_IDX_FILES, (3, 1, 3, 1), strict=True):
        # Browsers and archivers unpack the files, some to train-images.idx3-ubyte.
        path = _find(kind, folder, name, name.removesuffix(".gz"), name.removesuffix(".gz").replace("-idx", ".idx"))
        arrays.append(None if path is None else _read_idx(path, dimensions))
    images, labels, test_images, test_labels = arrays
    return None if images is None else Contents(images, labels, test_images, test_labels)


def _read_idx(path: Path, dimensions: int) -> Array:
    """Two zero bytes, 8 for unsigned bytes, the number of dimensions, each size in 4 big-endian bytes, the values."""
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    start = 4 + 4 * dimensions
    shape = [int.from_bytes(data[offset : offset + 4]) for offset in range(4, start, 4)]
    if data[:4] != bytes([0, 0, 8, dimensions]) or len(data) != start + math.prod(shape):
        raise DataError(f"{path} is damaged or cut short: it is not an idx file of {dimensions} dimensions")
    return np.frombuffer(data, np.uint8, offset=start).reshape(shape)
