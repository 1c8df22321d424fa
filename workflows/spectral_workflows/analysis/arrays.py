"""How far each shard of a store's latest array has come, from the records of the runs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from spectral_workflows.store.shards import sweep_hash

STATES = ("finished", "running", "stopped", "not started")


def latest_array(runs: Sequence[Mapping[str, Any]], writing: Collection[str]) -> list[dict[str, Any]]:
    """Each shard's state and the cells that it has left, if the latest sweep was in shards.

    `runs` are oldest first, each with its `left`, and `writing` names those that hold a lock. `left` is None for a
    shard that has not started and that `submit` has not counted.
    """
    sweeps = [run for run in runs if "merged" not in run]
    submitted = {_array_of(run) for run in sweeps if "submitted" in run}
    # A submitted array dates from its submission, though its shards may start after a later one.
    asked = [run for run in sweeps if "submitted" in run or _array_of(run) not in submitted]
    if not asked or (array := _array_of(asked[-1])) is None:
        return []
    shards = [_shard(index, "not started", None) for index in range(array[0])]
    for run in sweeps:
        if _array_of(run) != array:
            continue
        if "submitted" in run:
            for index, left in enumerate(run["submitted"]["to_do"]):
                if shards[index]["state"] != "running":
                    shards[index] = _shard(index, "not started" if left else "finished", left)
        else:
            state = "running" if run["run"] in writing else "stopped" if run["left"] else "finished"
            shards[run["shard"][0]] = _shard(run["shard"][0], state, run["left"], run["run"])
    return shards


def _array_of(run: Mapping[str, Any]) -> tuple[int, str] | None:
    if "submitted" in run:
        return len(run["submitted"]["to_do"]), run["submitted"]["sweep_hash"]
    return (run["shard"][1], sweep_hash(run["config"])) if run.get("shard") else None


def _shard(index: int, state: str, left: int | None, run: str | None = None) -> dict[str, Any]:
    return {"shard": index, "state": state, "left": left, "run": run}
