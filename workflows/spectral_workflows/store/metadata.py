"""Finding a store's last commit.

`.zmetadata` says what is committed. xarray may rewrite it, and lose rows or attributes as it does, so each commit
leaves a backup too. Our variables are then taken from that, and whatever the other tool has added from `.zmetadata`.
"""

import json
from dataclasses import replace

from spectral_workflows.errors import UsageError
from spectral_workflows.store import version1
from spectral_workflows.store.columns import IDENTITY
from spectral_workflows.store.descriptions import description_by_name
from spectral_workflows.store.layout import FORMAT, FORMAT_VERSION, OUR_ATTRIBUTES, Json, Layout, Variable
from spectral_workflows.store.storage.base import DamageError, Storage, reporting

BACKUP = "provenance/.backup"  # Inside an array, since zarr warns of a file that it doesn't know in a group.
CONSOLIDATED = ".zmetadata"
_ESSENTIAL = (*IDENTITY, "provenance", "planned_cell", "planned_run")


def read_layout(storage: Storage) -> Layout | None:
    """The last commit, or None where a store could be created. Anything else is refused."""
    with reporting("read", storage):
        public = storage.read(CONSOLIDATED)
        if public is None and storage.is_vacant():
            return None
        public = public or storage.read(CONSOLIDATED)  # a writer may have just created the store
        backup = storage.read(BACKUP)
        theirs, ours = _parse_layout(public, storage), _parse_layout(backup, storage)
        if theirs is None and documents_in(public):  # Rebuilt after a killed first run, which had made no copies yet.
            theirs = _layout(documents_in(backup) | documents_in(public), storage, rewritten=True)
        if not (layout := ours or theirs):
            if storage.read("planned_cell/.zarray"):
                raise DamageError(storage.location, "its metadata is missing or can't be read")
            raise UsageError(f"{storage.location} exists and is not a kernel-spectra store; it was left untouched")
    if ours is None or theirs is None:
        return layout
    if theirs.rows > ours.rows or (theirs.rows == ours.rows and not _is_rewritten(public)):
        return theirs
    # After a killed run, xarray rebuilds `.zmetadata` from copies that are out of date.
    behind = theirs.rows < ours.rows
    variables = {name: each for name, each in theirs.variables.items() if not each.ours}
    for name, variable in ours.variables.items():
        if variable.ours or behind:
            added = theirs.variables.get(name, variable).with_attrs(*OUR_ATTRIBUTES).attrs
            variables[name] = replace(variable, attrs=added | variable.attrs)
    attrs = theirs.attrs | {key: ours.attrs[key] for key in ("format_version", "last_run") if key in ours.attrs}
    return Layout(attrs, variables)


def layout_from_copies(storage: Storage) -> Layout | None:
    """From each array's own metadata, which is as the last run that ended left it."""
    with reporting("read", storage):
        keys = [key for key in storage.sizes() if key.rpartition("/")[2] in (".zarray", ".zattrs")]
        documents = {key: _parsed(storage.read(key)) for key in keys}
    return _layout({key: document for key, document in documents.items() if document}, storage, rewritten=False)


def documents_in(content: bytes | None) -> Json:
    """Those of consolidated metadata; none if it can't be read."""
    return dict(_parsed(content).get("metadata", {}))


def _parse_layout(content: bytes | None, storage: Storage) -> Layout | None:
    return _layout(documents_in(content), storage, rewritten=_is_rewritten(content))


def _is_rewritten(content: bytes | None) -> bool:
    """zarr puts the keys in another order than we do."""
    return not (content or b"").startswith(b'{"zarr_consolidated_format"')


def _parsed(content: bytes | None) -> Json:
    try:
        return dict(json.loads(content or b""))
    except (ValueError, TypeError):
        return {}


def _layout(documents: Json, storage: Storage, *, rewritten: bool) -> Layout | None:
    names = [key.removesuffix("/.zarray") for key in documents if key.endswith("/.zarray")]
    variables = {name: Variable(documents[f"{name}/.zarray"], documents.get(f"{name}/.zattrs", {})) for name in names}
    attrs = documents.get(".zattrs", {})
    if attrs.get("format") == FORMAT and attrs.get("format_version", 0) > FORMAT_VERSION:
        raise UsageError(
            f"{storage.location} has store format version {attrs['format_version']}, and this kernel-spectra knows "
            f"versions up to {FORMAT_VERSION}; upgrade kernel-spectra"
        )
    if not all(name in variables for name in _ESSENTIAL):
        return None
    # xarray erases the group's attributes unless it is given them, so the variables say what this is.
    version = FORMAT_VERSION if variables["provenance"].ours else 1
    if version == 1:
        variables = version1.described(variables, rewritten=rewritten)
    for name, variable in variables.items():
        if variable.attrs.get("written_as") != name:
            variables[name] = variable.with_attrs(*OUR_ATTRIBUTES)
        elif "long_name" not in variable.attrs and (description := description_by_name(name)):  # In an older store.
            variables[name] = variable.with_attrs(long_name=description)
    return Layout(attrs | {"format": FORMAT, "format_version": version}, variables)
