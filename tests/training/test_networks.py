import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from support import save, vibration, vsensor
from vsensor.engine.cnn import Request, predict
from vsensor.errors import VsensorError
from vsensor.models.card import Network
from vsensor.models.sessions import open_graph
from vsensor.recordings import read
from vsensor_training.dataset import assemble
from vsensor_training.kinds.cwt_cnn import CwtDesign
from vsensor_training.kinds.response_cnn import ResponseCnn, ResponseDesign
from vsensor_training.networks.design import Schedule
from vsensor_training.networks.fitting import fit_network


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    noise = np.random.default_rng(3).normal(size=(4000, 1))
    return save(tmp_path_factory.mktemp("data") / "r.npz", np.hstack([vibration(4000), noise]), [*"abcd", "noise"])


def fit(recording, design, target=0, schedule=None):
    schedule = schedule or Schedule(20, 8, 1e-3)
    return fit_network(design, assemble([read(recording)], {}), target, [1, 2], schedule, 0, lambda _: None)


def test_the_served_graph_is_equations_12_to_15_on_the_window_of_equation_20():
    design = ResponseDesign(ResponseCnn(window=15, kernel1=6, kernel2=5, filters=10, hidden=5), lookahead=0)
    x = np.random.default_rng(0).uniform(-1, 1, (40, 3))
    x[0] = 1  # So that scaling by the peak changes nothing.
    model = design.build(3)
    graph = open_graph(design.export(model, design.examples(x, np.ones(40), np.ones(40, bool))))
    network = Network.model_construct(history=design.history, lookahead=design.lookahead, wavelet=None)
    served = predict(network, graph, 100, [Request(15, x[:-1])])[0]

    k1, b1, k2, b2, wh, bh, wo, bo = model.get_weights()
    for t in range(15, 40):
        window = np.array([x[t - lag] for lag in range(1, 16)])
        c1 = np.tanh([b1 + np.tensordot(window[i : i + 6], k1[:, :, 0], 2) for i in range(10)])
        v = np.tanh([b2 + np.tensordot(c1[i : i + 5], k2[:, 0], 2) for i in range(6)]).ravel()
        h = np.tanh(bh + v @ wh)
        assert_allclose(served[t - 15], v @ wo[:60] + h @ wo[60:] + bo, atol=1e-6)


def test_the_wavelet_network_has_its_stated_size():
    assert CwtDesign(100, None, 16).build(2).count_params() == 30_836


@pytest.mark.parametrize(("activation", "lookahead"), [("tanh", 0), ("sigmoid", 3), ("relu", 24)])
def test_every_form_of_the_response_network_exports_faithfully(recording, activation, lookahead):
    network, _ = fit(recording, ResponseDesign(ResponseCnn(activation=activation), lookahead))
    assert 0 < network.export_error < 1e-5


@pytest.mark.parametrize("base", [ResponseDesign, CwtDesign])
def test_a_graph_that_is_not_keras_is_refused(recording, base):
    class Careless(base):
        def export(self, model, examples):
            weights = model.get_weights()
            model.set_weights([1.001 * array for array in weights])
            graph = super().export(model, examples)
            model.set_weights(weights)
            return graph

    with pytest.raises(VsensorError, match="differs from Keras"):
        fit(recording, Careless(ResponseCnn(), 0) if base is ResponseDesign else Careless(100, None, 16))


def test_a_network_that_learns_nothing_stops_early_and_is_not_served(recording):
    network, _ = fit(recording, ResponseDesign(ResponseCnn(), 0), 4, Schedule(50_000, 32, 1e-2, patience=500))
    assert network.steps_run < 5000
    assert not network.is_served


@pytest.mark.parametrize("kind", ["response-cnn", pytest.param("cwt-cnn", marks=pytest.mark.long)])
def test_the_same_seed_gives_the_same_bundle_and_references_are_chosen(recording, tmp_path, kind):
    def train(name, seed):
        band = ["--band", "2:20"] * (kind == "cwt-cnn")
        options = ["--kind", kind, "--target", "a", "--steps", 300, "--seed", seed, *band]
        output = vsensor("train", recording, "--out", tmp_path / name, *options)
        return output, {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}

    (output, first), (_, again), (_, other) = train("first", 1), train("again", 1), train("other", 2)
    assert first == again
    assert first["network-0.onnx"] != other["network-0.onnx"]
    (network,) = json.loads(first["card.json"])["networks"]
    assert set(network["references"]) <= set("bcd")
    assert f"references {', '.join(network['references'])} (chosen from the data)" in output
    if kind == "cwt-cnn":
        assert [network["wavelet"][key] for key in ("low_hz", "high_hz", "past")] == [2, 20, 250]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--kind cwt-cnn --band 10:45", "--band must lie within 0.25:40"),
        ("--kind cwt-cnn --references b", "exactly two references"),
        ("--kind response-cnn --references a,b", "both a network's target and its reference"),
        ("--kind response-cnn --window 5", "--window 5 is shorter"),
    ],
)
def test_impossible_networks_are_refused(recording, tmp_path, options, cause):
    assert cause in vsensor("train", recording, "--out", tmp_path / "m", "--target", "a", *options.split(), fails=True)
    assert not list(tmp_path.iterdir())
