"""The model file."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuoutlier
from gpuoutlier import Detector, devices
from gpuoutlier.methods import METHODS
from gpuoutlier.metrics import METRICS

from . import cases
from .test_detector import forbid_own_search, rows, with_copies_and_ties

VERSION_1 = Path(__file__).parent / "models" / "version_1.npz"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def assert_same(loaded, model, new):
    np.testing.assert_equal(loaded.get_params() | {"engine": model.engine}, model.get_params())
    for name in ("scores_", "threshold_", "offset_", "is_outlier_", "k_", "n_features_in_"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(model, name))
    np.testing.assert_allclose(loaded.score_samples(new), model.score_samples(new), 1e-9, 1e-12)
    assert loaded.recut("auto").threshold_ == model.recut("auto").threshold_


@pytest.mark.parametrize("method", METHODS)
def test_a_model_from_any_back_end_opens_without_a_search(backend, method, path, monkeypatch):
    x, new = with_copies_and_ties()
    model = Detector(method, contamination=0.1, novelty=True, scale="standard", engine=backend.engine)
    model.fit(backend.array(x)).save(path)
    forbid_own_search(monkeypatch)
    assert_same(gpuoutlier.load(path, engine="auto"), model, new)


@pytest.mark.parametrize("metric", METRICS)
def test_every_metric(metric, path, monkeypatch):
    x, new = with_copies_and_ties()
    model = Detector("knnlof", 6, novelty=True, metric=metric).fit(x)
    model.save(path)
    forbid_own_search(monkeypatch)
    assert_same(gpuoutlier.load(path, engine="array"), model, new)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("db", {"radius": np.float32(0.5)}),
        ("rdos", {"bandwidth": 2}),
        ("loop", {"extent": 3.0}),
        ("knnlof", {"regions": 3}),
        ("knnlof", {"regions": np.arange(140) % 3 - 1}),
    ],
)
def test_options_survive(method, options, path):
    x, new = with_copies_and_ties()
    model = Detector(method, 5, novelty=True, **options).fit(x)
    model.save(path)
    np.testing.assert_allclose(
        -model.score_samples(new), gpuoutlier.score(new, method, 5, reference=x, **options)
    )
    assert_same(gpuoutlier.load(path), model, new)
    np.testing.assert_array_equal(gpuoutlier.load(path).p_values(new), model.p_values(new))


def test_a_model_owns_its_text_labels(path):
    labels = pd.Series(np.where(rows()[:, 0] > 0, "east", "west"), dtype=object)
    model = Detector("knnlof", 5, novelty=True, regions=labels).fit(rows())
    expected = gpuoutlier.score(rows(seed=1), "knnlof", 5, reference=rows(), regions=labels)
    labels[:] = "east"
    model.save(path)
    np.testing.assert_allclose(-gpuoutlier.load(path).score_samples(rows(seed=1)), expected, 1e-9)


def test_ties_of_a_few_centimetres_survive(path):
    x, new = np.split([48.85, 2.35] + np.random.default_rng(0).integers(-9, 9, (240, 2)) * 2.0**-20, [200])
    model = Detector("lof", 4, novelty=True, metric="haversine").fit(x)
    model.save(path)
    assert_same(gpuoutlier.load(path), model, new)


@pytest.mark.parametrize("case", cases.HARD)
def test_hard_rows_survive_two_round_trips(case, path):
    x, new = np.split(cases.make(case, 400).reshape(400, -1), [350])
    model = Detector("lof", 4, novelty=True).fit(x)
    model.save(path)
    gpuoutlier.load(path).save(path)
    assert_same(gpuoutlier.load(path), model, new)


@pytest.mark.parametrize("names", [["größe", 'a "b"', ""], [2, 0, 1], [("a", 1), ("a", 2), ("b", 1)]])
def test_column_names_survive(names, path):
    x = pd.DataFrame(rows() * [1, 10, 100], columns=pd.Index(names))
    model = Detector(k=np.int64(5), novelty=np.True_).fit(x)
    model.save(path)
    assert_same(gpuoutlier.load(path), model, x.iloc[:, ::-1])


def test_the_fit_is_saved_and_not_later_parameters(path):
    model = Detector("lof", 5).fit(rows()).recut(0.2)
    model.set_params(method="knn", k=9, metric="manhattan", contamination=0.4).save(path)
    assert gpuoutlier.load(path).get_params() == Detector("lof", 5, contamination=0.2).get_params()


def rewrite(path, source=VERSION_1, arrays=None, **changes):
    with np.load(source) as file:
        metadata = json.loads(str(file["metadata"])) | changes
        np.savez(path, **dict(file) | {"metadata": json.dumps(metadata)} | (arrays or {}))


def test_a_model_fitted_on_a_gpu_opens_without_one(path, monkeypatch):
    monkeypatch.setattr(devices, "cuda_problem", lambda number=None: "there is no GPU")
    with pytest.warns(gpuoutlier.FallbackWarning):
        model = Detector("lof", novelty=True, device="cuda:1").fit(rows())
    model.save(path)
    with pytest.warns(gpuoutlier.FallbackWarning) as caught:
        assert_same(gpuoutlier.load(path), model, rows(seed=1))
    assert len(caught) == 1
    assert gpuoutlier.load(path, device="cpu", threads=1).device == "cpu"


@pytest.mark.parametrize("order", "<>")
def test_version_1_opens_whole(order, path, monkeypatch):
    """The file holds the rows 0 0 0 0 1 2 3 4 50 beside a constant column. Never write it anew."""
    with np.load(VERSION_1) as file:
        swapped = {key: file[key].astype(file[key].dtype.newbyteorder(order)) for key in file}
    rewrite(path, arrays=swapped)
    expected = gpuoutlier.score([2.5, 20], "lof", 3, reference=[0, 0, 0, 0, 1, 2, 3, 4, 50])
    forbid_own_search(monkeypatch)
    model = gpuoutlier.load(VERSION_1 if order == "<" else path)
    assert (
        model.get_params() == Detector("lof", 3, contamination=0.1, novelty=True, scale="minmax").get_params()
    )
    assert model.feature_names_in_.tolist() == ["level", "site"]
    np.testing.assert_allclose(
        model.scores_, [0.988889] * 5 + [1.071429, 0.977778, 0.977778, 19.695238], 1e-6
    )
    assert model.threshold_ == pytest.approx(0.8 * 1.071429 + 0.2 * 19.695238)
    new = pd.DataFrame({"site": [7, 7], "level": [2.5, 20]})
    np.testing.assert_allclose(-model.score_samples(new), expected, 1e-9)
    assert model.predict(new).tolist() == [1, -1]
    assert model.recut("auto").is_outlier_[-1]


def test_a_newer_file_asks_for_an_upgrade(path):
    rewrite(path, format_version=2, written_by="9.0", method="unheard of")
    with pytest.raises(ValueError, match=r"format version 2, from gpuoutlier 9\.0, .* upgrade gpuoutlier"):
        gpuoutlier.load(path)


def test_other_files_are_refused(path):
    with pytest.raises(FileNotFoundError):
        gpuoutlier.load(path)
    np.savez(path, x=np.eye(2))
    with pytest.raises(ValueError, match=r"model\.npz holds no gpuoutlier model"):
        gpuoutlier.load(path)
    path.write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="is damaged or is not a gpuoutlier model"):
        gpuoutlier.load(path)
    with pytest.raises(TypeError, match="unknown option 'metric'; the options of load are device"):
        gpuoutlier.load(VERSION_1, metric="manhattan")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"arrays": {"rows": np.array([{}])}}, "allow_pickle"),
        ({"arrays": {"scores": np.zeros(3)}}, "do not fit together"),
        ({"arrays": {"graph_rows": np.arange(6) + 4}}, "do not fit together"),
        ({"columns": ["level"]}, "do not fit together"),
        ({"method": "forest", "written_by": "9.0"}, "unknown method 'forest'.* try gpuoutlier 9.0"),
    ],
)
def test_contents_that_make_no_model_are_refused(path, changes, cause):
    rewrite(path, **changes)
    with pytest.raises(ValueError, match=f"is damaged .*{cause}"):
        gpuoutlier.load(path)


def test_damage_is_refused_or_harmless(path):
    whole, model, new = VERSION_1.read_bytes(), gpuoutlier.load(VERSION_1), np.array([[20.0, 7]])
    for at in range(0, len(whole), 13):
        path.write_bytes(whole[:at])
        with pytest.raises(ValueError, match="is damaged"):
            gpuoutlier.load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        try:
            loaded = gpuoutlier.load(path)
        except ValueError as error:
            loaded = str(error)
        if isinstance(loaded, str):
            assert "gpuoutlier model" in loaded
        else:
            assert (loaded.get_params(), loaded.threshold_) == (model.get_params(), model.threshold_)
            assert loaded.score_samples(new) == model.score_samples(new)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def run_out_of_disk(file, **arrays):
        file.write(b"PK")
        raise OSError("No space left on device")

    path.write_bytes(b"old")
    dated = pd.DataFrame(rows(), columns=pd.date_range("2020", periods=3))
    with pytest.raises(TypeError, match=r"cannot save Timestamp.*name the columns with text or numbers"):
        Detector().fit(dated).save(path)
    monkeypatch.setattr(np, "savez", run_out_of_disk)
    with pytest.raises(OSError, match="No space"):
        Detector().fit(rows()).save(path)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"old")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")
def test_saving_keeps_the_name_the_link_and_the_permissions(tmp_path):
    model, private, link = Detector().fit(rows()), tmp_path / "private", tmp_path / "latest"
    private.touch(0o600)
    link.symlink_to(private)
    model.save(str(link))
    assert (link.is_symlink(), private.stat().st_mode & 0o777) == (True, 0o600)
    assert gpuoutlier.load(private).threshold_ == model.threshold_
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        model.save(tmp_path / "missing" / "model.npz")
    with pytest.raises(OSError, match="it is a folder"):
        model.save(tmp_path)
