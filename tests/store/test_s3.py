"""What is particular to S3. The tests of the format and the lock run on it too."""

import logging
import os

import pytest

from services.s3_server import ACCESS_KEY, BUCKET, SECRET_KEY, s3_client
from spectral_workflows.errors import UsageError
from spectral_workflows.store import open_store, open_writer
from spectral_workflows.store.merge import merge_stores
from spectral_workflows.store.storage.s3 import S3Storage
from store.rows import cell, whole_cells, write

pytestmark = [pytest.mark.service, pytest.mark.usefixtures("small_chunks")]


def test_a_prefix_with_other_objects_is_never_written_to(s3_url):
    prefix = s3_url.rpartition("/")[2]
    with s3_client(os.environ["AWS_ENDPOINT_URL"]) as client:
        client.put_object(Bucket=BUCKET, Key=f"{prefix}/notes/thesis.tex", Body=b"mine")
        with pytest.raises(UsageError, match="not a kernel-spectra store"):
            write(s3_url, cell(0))
        assert len(client.list_objects_v2(Bucket=BUCKET, Prefix=prefix)["Contents"]) == 1


def test_no_credential_reaches_the_provenance_a_log_or_an_error(s3_url, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    write(s3_url, cell(0), overrides=[f"cluster.prologue=[setup {ACCESS_KEY} {SECRET_KEY}]"])
    said = str(open_store(s3_url).runs)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-wrong-key")
    with pytest.raises(UsageError, match="SignatureDoesNotMatch") as error:
        open_store(s3_url)
    assert "made-up" not in said + str(error.value) + caplog.text


def test_a_missing_bucket_or_missing_keys_are_named(s3_url, monkeypatch):
    with pytest.raises(UsageError, match="NoSuchBucket"):
        write("s3://absent/out.zarr", cell(0))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(UsageError, match="NoCredentialsError"):
        open_store(s3_url)


def test_a_server_that_ignores_conditions_is_refused(s3_url, monkeypatch):
    request = S3Storage._request

    def unconditional(storage, operation, IfMatch=None, IfNoneMatch=None, **arguments):
        return request(storage, operation, **arguments)

    monkeypatch.setattr(S3Storage, "_request", unconditional)
    with pytest.raises(UsageError, match="ignores conditional puts"):
        write(s3_url, cell(0))
    with pytest.raises(UsageError, match="there is no store"):
        open_store(s3_url)


def with_etags(monkeypatch, quoted, bare):
    """Make the server treat an If-Match in each form as "checked", "refused" or "ignored"."""
    request = S3Storage._request

    def changed(storage, operation, **arguments):
        if etag := arguments.pop("IfMatch", None):
            treatment = quoted if etag.startswith('"') else bare
            if treatment != "ignored":
                arguments["IfMatch"] = f'"{etag.strip(chr(34))}"' if treatment == "checked" else '"0"'
        return request(storage, operation, **arguments)

    monkeypatch.setattr(S3Storage, "_request", changed)


def test_a_server_that_matches_only_bare_etags_is_written_to_and_still_fences(s3_url, monkeypatch):
    with_etags(monkeypatch, quoted="refused", bare="checked")
    write(s3_url, cell(0))
    assert S3Storage(s3_url).holder() is None
    write(s3_url, cell(1))
    assert whole_cells(s3_url) == 2

    sleeper, successor = S3Storage(s3_url), S3Storage(s3_url)
    assert sleeper.claim(b"first")
    sleeper.write([("file", b"old")])
    assert not successor.claim(b"second")
    successor.evict(b"first")
    assert successor.claim(b"second")
    successor.write([("file", b"new")])
    monkeypatch.setattr(sleeper, "_check_lock", lambda: None)  # As if evicted just after the check.
    with pytest.raises(OSError, match="another writer"):
        sleeper.write([("file", b"late")])
    assert successor.read("file") == b"new"


@pytest.mark.parametrize(("bare", "message"), [("ignored", "ignores conditional"), ("refused", "refuses every put")])
def test_a_server_with_no_working_etag_is_refused_and_left_unlocked(s3_url, monkeypatch, bare, message):
    with_etags(monkeypatch, quoted="refused", bare=bare)
    with pytest.raises(UsageError, match=message):
        write(s3_url, cell(0))
    assert S3Storage(s3_url).holder() is None


def test_puts_that_are_repeated_after_a_lost_reply_still_commit(s3_url, monkeypatch):
    request = S3Storage._request

    def twice(storage, operation, **arguments):
        request(storage, operation, **arguments)
        return request(storage, operation, **arguments)

    with open_writer(s3_url, {}) as writer, monkeypatch.context() as patch:
        patch.setattr(S3Storage, "_request", twice)
        writer.commit(cell(0))
        writer.commit(cell(1))
    assert whole_cells(s3_url) == 2


def test_merge_copies_to_and_from_s3(s3_url, tmp_path):
    write(tmp_path / "here", cell(0) + cell(1))
    merge_stores([tmp_path / "here"], s3_url)
    merge_stores([s3_url], tmp_path / "back")
    assert whole_cells(s3_url) == whole_cells(tmp_path / "back") == 2
