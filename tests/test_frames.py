"""Sparse matrices and data frames as input."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch

from cpal import ActiveLearner, select
from cpal.data.arrays import arrays
from cpal.errors import InputError
from cpal.numerics.tensors import as_finite
from cpal.store import load_record, save_record

VALUES = np.random.default_rng(0).random((40, 4)).round(1)
LABELS = (VALUES[:, 0] > 0.5).astype(int)
FRAME = pd.DataFrame(VALUES, columns=["d", "c", "b", "a"])


def taught(features):
    learner = ActiveLearner(features, 2)
    learner.teach(range(20), LABELS[:20])
    return learner


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize(
    "make",
    [
        scipy.sparse.csr_matrix,
        scipy.sparse.coo_array,
        lambda values: torch.tensor(values).to_sparse(),
        lambda values: torch.tensor(values).to_sparse_csr(),
        lambda values: pd.DataFrame(values).astype(pd.SparseDtype(float, 0.0)),
    ],
)
def test_a_sparse_matrix_is_its_dense_form(make):
    assert np.array_equal(taught(make(VALUES)).predict_proba(make(VALUES)), taught(VALUES).predict_proba(VALUES))
    assert torch.equal(select("maxherding", 5, embeddings=make(VALUES)), select("maxherding", 5, embeddings=VALUES))


def test_a_sparse_matrix_that_would_fill_the_memory_is_refused():
    wide = torch.sparse_coo_tensor([[0], [0]], [1.0], (10**6, 10**6), check_invariants=True)
    tall = pd.DataFrame.sparse.from_spmatrix(scipy.sparse.csc_matrix((10**8, 2)))
    for matrix in (scipy.sparse.coo_matrix((10**6, 10**6)), wide, tall):
        with pytest.raises(InputError, match=r"134,217,728 cells.*TruncatedSVD"):
            ActiveLearner(matrix, 2)


def test_columns_of_any_numeric_kind_become_numbers():
    times = pd.to_datetime(["1970-01-02 00:00:00", "2024-01-01 00:00:01"])
    columns = {
        "float": ([0.5, 1.5], [0.5, 1.5]),
        "flag": ([True, False], [1, 0]),
        "nullable flag": (pd.array([False, True], "boolean"), [0, 1]),
        "nullable integer": (pd.array([3, 2**40 + 1], "Int64"), [3, 2**40 + 1]),
        "decimal": ([Decimal("0.25"), Decimal(2)], [0.25, 2]),
        "seconds": (times.as_unit("s"), [86400, 1704067201]),
        "nanoseconds": (times.as_unit("ns"), [86400, 1704067201]),
        "zoned": (times.tz_localize("UTC").tz_convert("Asia/Tokyo"), [86400, 1704067201]),
        "date": ([datetime.date(1970, 1, 1), datetime.date(1970, 1, 3)], [0, 172800]),
        "duration": (pd.to_timedelta(["1min", "1h"]), [60, 3600]),
    }
    frame = pd.DataFrame({name: given for name, (given, _) in columns.items()})
    for table in (frame, frame.to_numpy()):
        assert as_finite(table, "features").T.tolist() == [expected for _, expected in columns.values()]


@pytest.mark.parametrize(
    "column, remedy",
    [
        (["x", "y"], "get_dummies"),
        (pd.Categorical(["x", "y"]), "get_dummies"),
        ([1.0, np.nan], "fillna"),
        (pd.array([1, None], "Int64"), "fillna"),
        (pd.to_datetime(["2024-01-01", None]), "fillna"),
    ],
)
def test_a_column_that_cannot_be_used_is_named(column, remedy):
    with pytest.raises(InputError, match=f"'town'.*{remedy}"):
        ActiveLearner(pd.DataFrame({"age": [1.0, 2.0], "town": column}), 2)


def test_a_missing_cell_of_an_array_is_located():
    with pytest.raises(InputError, match="row 1 of column 0"):
        ActiveLearner([[1, 2], [np.nan, 3]], 2)


@pytest.mark.parametrize("frame", [FRAME, pd.DataFrame(VALUES)])
def test_columns_are_matched_by_name_after_saving_too(frame, tmp_path):
    taught(frame).save(tmp_path / "learner.pt")
    learner = ActiveLearner.load(tmp_path / "learner.pt")
    expected = taught(VALUES).predict_proba(VALUES)
    backwards = frame.iloc[:, ::-1]
    for same in (backwards, backwards.assign(note="text"), VALUES, pd.DataFrame(VALUES), FRAME):
        np.testing.assert_allclose(learner.predict_proba(same), expected, atol=1e-4)
    picks = [select("coreset", 5, embeddings=frame, labelled_embeddings=each[:9]) for each in (frame, backwards)]
    assert torch.equal(*picks)


@pytest.mark.parametrize(
    "frame, message",
    [
        (FRAME.drop(columns="c"), "'c' is missing"),
        (FRAME.rename(columns={"c": "C"}), "'c' is missing.*'C'"),
        (FRAME.rename(columns={"c": "a"}), "2 columns have the name 'a'"),
    ],
)
def test_other_names_are_refused(frame, message):
    with pytest.raises(InputError, match=message):
        taught(FRAME).predict(frame)


def test_a_learner_that_was_saved_without_names_goes_by_position(tmp_path):
    path = tmp_path / "learner.pt"
    taught(VALUES).save(path)
    record = load_record(path)
    del record["columns"]
    save_record(record | {"active_learner": 1}, path)
    assert np.array_equal(ActiveLearner.load(path).predict(FRAME), taught(VALUES).predict(VALUES))


def test_double_precision_is_kept_only_where_it_is_needed():
    assert ActiveLearner(VALUES, 2).features.dtype == torch.float32
    for exact in (VALUES + 1.7e9, VALUES * 1e300, np.arange(40)[:, None] + 1_700_000_000):
        assert np.array_equal(ActiveLearner(exact, 2).features, exact)


def test_a_job_reads_a_sparse_file(tmp_path):
    scipy.sparse.save_npz(tmp_path / "x.npz", scipy.sparse.csr_matrix(VALUES))
    np.save(tmp_path / "y.npy", LABELS)
    assert torch.equal(arrays(str(tmp_path / "x.npz"), str(tmp_path / "y.npy")).inputs, torch.tensor(VALUES).float())


def test_numeric_categories_and_joined_unnamed_frames_are_numbers():
    frame = pd.concat([pd.DataFrame([1.5, 2.5]), pd.DataFrame(pd.Categorical([3, 7]))], axis=1)
    learner = ActiveLearner(frame, 2)
    assert learner.features.tolist() == [[1.5, 3], [2.5, 7]] and learner.predict_proba(frame).shape == (2, 2)
