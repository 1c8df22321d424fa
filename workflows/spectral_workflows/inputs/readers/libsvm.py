"""Read LIBSVM's text format: on each line a label, then `index:value` for the features that aren't zero."""

import re
from pathlib import Path

from spectral_workflows.inputs.dataset import Contents, check_size
from spectral_workflows.inputs.readers.files import check_unpacked_size, open_unpacked, reading

_LINE = re.compile(rb"[-+\d.,eE]*\s*(?:(?<!\S)(?:qid|\d+):(?:[-+\d.eE]++|nan|-?inf)(?:\s+|$))++")


def is_libsvm(start: bytes) -> bool:
    """By the first line that has more than a label. It may go on past `start`, so the last word of that is left out."""
    lines = (line.partition(b"#")[0].strip() for line in start.rpartition(b" ")[0].splitlines() or start.splitlines())
    return bool(_LINE.fullmatch(next((line for line in lines if len(line.split()) > 1), b"")))


def read_libsvm(path: Path) -> Contents:
    check_unpacked_size(path)
    with reading("LIBSVM"), open_unpacked(path) as file:
        from sklearn.datasets import load_svmlight_file

        x, labels = load_svmlight_file(file)
    check_size(8 * x.shape[0] * x.shape[1])
    return Contents(x.toarray(), labels, notes=("read as LIBSVM, with labels",))
