"""Checking and reading ``cluster.directives``, the lines that a user adds to a job's header."""

import re
from collections.abc import Sequence

from spectral_workflows.checks import require
from spectral_workflows.errors import UsageError

_SETTING = "cluster.directives"
# The option that makes a job array. sbatch also takes a prefix of a long option, and short ones run together.
_ARRAY = {
    "slurm": r"--ar(r(ay?)?)?(=.*)?|-[HOQsvW]*a.*",
    "pbs": r"-[Jt](\d.*)?",
    "sge": r"-t",
    "lsf": r"-J.*\[\d.*\].*",
}
# One of Slurm's options that ask for GPUs, or that make sense only with them. --gres may list other things too.
_GPU_OPTION = re.compile(
    r"(?<!\S)(?P<name>-G|--(?:gres|gpus(?:-per-\w+)?|gpu-\w+|\w+-per-gpu)(?=[=\s]))[=\s]*(?P<value>\S+)"
)


def checked_directives(system: str, given: Sequence[str], cores: int) -> tuple[str, ...]:
    directives: list[str] = []
    for line in filter(None, (line.strip() for entry in given for line in entry.splitlines())):
        require(not re.match(r"#(SBATCH|PBS|BSUB|\$)\s", line), f"each of {_SETTING}", "without its prefix", line)
        if line.startswith("#") or ("=" in line if system == "htcondor" else line.startswith("-")):
            directives.append(line)
        else:
            allowed = "of the form 'name = value'" if system == "htcondor" else "an option, which starts with -"
            require(directives, f"each of {_SETTING}", allowed, line)
            directives[-1] += f",{line}"  # A list in brackets cuts --mail-type=BEGIN,END in two.
    for line in directives:
        if system in _ARRAY and any(re.fullmatch(_ARRAY[system], option) for option in _options(line)):
            cure = "use kernel-spectra submit" if system == "slurm" else "give each task kernel-spectra run shard=I/N"
            raise UsageError(
                f"{_SETTING}: {line} asks for a job array; to run a sweep as one, {cure} (see docs/arrays.md)"
            )
    if system == "sge" and cores > 1:
        allowed = f"a list with your site's way to get {cores} cores, such as '-pe smp {cores}'"
        require(any("-pe" in line.split() for line in directives), _SETTING, allowed, directives)
    return tuple(directives)


def gpus_asked(directives: Sequence[str]) -> int | None:
    """How many GPUs Slurm directives ask for. None if they don't ask, and 0 if the number depends on the node."""
    counts = []
    for option in (each for line in directives for each in _GPU_OPTION.finditer(line.partition("#")[0])):
        name, items = option["name"], _items(option)
        if name == "--gpus-per-socket":
            return 0
        if name == "--gres":
            items = [each for each in items if "gpu" in each]
        if items and name.startswith(("-G", "--gpus", "--gres")):
            # Each is [gpu:][MODEL:]COUNT, where --gres may leave out a count of 1.
            counts.append(sum(int(last) if (last := each.rpartition(":")[2]).isdecimal() else 1 for each in items))
    return max(counts, default=None)


def without_gpus(directives: Sequence[str]) -> tuple[str, ...]:
    """Slurm directives for a job that needs no GPU."""

    def rest(option: re.Match[str]) -> str:
        others = [each for each in _items(option) if option["name"] == "--gres" and "gpu" not in each]
        return f"--gres={','.join(others)}" if others else ""

    return tuple(filter(None, (_GPU_OPTION.sub(rest, line).strip() for line in directives)))


def _items(option: re.Match[str]) -> list[str]:
    return option["value"].strip("'\"").split(",")


def _options(line: str) -> list[str]:
    """The line's words. LSF's -J has its value attached, since it is the job's name that makes an array."""
    return re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", re.sub(r"(?<!\S)-J\s+", "-J", line).partition("#")[0])
