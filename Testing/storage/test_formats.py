import numpy as np
import pytest

from AbdoSegLib.errors import DamagedFileError, InputError, NewerFormatError
from AbdoSegLib.methods.atlas.store import load_atlas
from AbdoSegLib.networks.model_file import read_model
from AbdoSegLib.storage.archives import open_archive, read_archive_kind, write_archive
from AbdoSegLib.storage.formats import FileFormat, translate_read_errors

VERSION_3 = FileFormat(
    "example",
    "write it again",
    (
        lambda document: {"size_cm": document["size_m"] * 100},
        lambda document: {"size_mm": document["size_cm"] * 10},
    ),
)


@pytest.mark.parametrize(
    ("version", "fields"), [(1, {"size_m": 2}), (2, {"size_cm": 200}), (3, {"size_mm": 2000})]
)
def test_migrations_run_in_order_from_the_stored_version(tmp_path, version, fields):
    stored_format = FileFormat("example", "", VERSION_3.migrations[: version - 1])
    write_archive(tmp_path / "a.npz", stored_format, fields, {"values": np.arange(3)})
    assert read_archive_kind(tmp_path / "a.npz", "") == "example"
    with open_archive(tmp_path / "a.npz", VERSION_3, "a.npz") as (description, arrays):
        assert (description["size_mm"], description["format_version"]) == (2000, version)
        assert arrays["values"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("version", "expected"),
    [(4, NewerFormatError), *((value, DamagedFileError) for value in (0, -1, 1.5, "x", None))],
)
def test_unreadable_versions_are_refused(version, expected):
    with pytest.raises(expected, match=r"^a\.json is"), translate_read_errors("a.json", ""):
        VERSION_3.migrate_document({"format_version": version, "size_m": 1, "size_cm": 1}, "a.json")


@pytest.mark.parametrize("read", [read_model, load_atlas])
def test_an_archive_of_another_kind_is_named_as_such(tmp_path, read):
    write_archive(tmp_path / "a.npz", VERSION_3, {}, {})
    with pytest.raises(InputError, match="of kind 'example'"):
        read(tmp_path / "a.npz")
