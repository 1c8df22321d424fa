"""A store as one self-contained HTML page."""

import base64
import hashlib
from collections.abc import Sequence
from importlib import metadata, resources
from pathlib import PurePath
from typing import Any

import jinja2
import yaml

from spectral_workflows.analysis.filters import Filter
from spectral_workflows.analysis.reader import Store
from spectral_workflows.analysis.summary import swept
from spectral_workflows.errors import UsageError
from spectral_workflows.figures import build_figures, render
from spectral_workflows.report import tables


def render_report(store: Store, filters: Sequence[Filter] = ()) -> str:
    wanted = {*store.parameters, *tables.COLUMNS}
    rows = store.frame(filters, [name for name in store.columns if name in wanted])
    if rows.empty and filters:
        raise UsageError(f"{store.location} has no rows that match {' '.join(map(str, filters))}")
    failed = rows[(rows["status"] != "ok") | (rows["error"] != "")].drop_duplicates("key", keep="last")
    finished = rows[rows["status"] == "ok"]
    axes = swept(rows, store.parameters)
    script = _asset("tables.js")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string(_asset("page.html")).render(
        name=PurePath(store.location).name or store.location,
        filters=filters,
        done=rows["key"].nunique() - len(failed),
        failed=len(failed),
        to_do=store.progress.to_do,
        spectra=len(finished),
        settings=tables.settings(rows, store.parameters),
        means=tables.seed_means(finished, axes),
        errors=tables.errors(finished, axes),
        failures=tables.failures(failed, axes),
        figures=[
            {"name": name, "caption": caption, "png": base64.b64encode(render(figure, "png")).decode()}
            for name, caption, figure in build_figures(store, filters)
        ],
        runs=[{"name": name, "record": record, "yaml": _yaml(record)} for name, record in reversed(store.runs.items())],
        version=metadata.version("kernel-spectra"),
        style=_asset("page.css"),
        script=script,
        # The page's policy lets this one script run, and nothing be fetched.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")


def _yaml(record: dict[str, Any]) -> str:
    return str(yaml.safe_dump(record, sort_keys=False, allow_unicode=True, default_flow_style=None))
