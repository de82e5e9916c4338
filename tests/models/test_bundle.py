import dataclasses
import os
import shutil

import onnx
import pytest

from vsensor.errors import VsensorError
from vsensor.models import bundle
from vsensor.settings import SHIPPED_MODELS


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("card.json", lambda data: data[:200], "card.json is not a JSON object"),
        ("card.json", lambda data: data.replace(b'"format": 2', b'"format": 9'), "its format is 9"),
        ("card.json", lambda data: data.replace(b'"rate_hz"', b'"rate"'), "rate_hz: Field required"),
        ("card.json", lambda data: data.replace(b"m/s2", b"g"), "changed or cut short"),
        ("precisions.npy", lambda data: data[:-8], "changed or cut short"),
        ("network-0.onnx", lambda data: data[:-1] + b"x", "changed or cut short"),
        ("network-0.onnx", None, "network-0.onnx: No such file"),
    ],
)
def test_a_broken_bundle_is_refused_with_its_cause(tmp_path, name, damage, cause):
    path = shutil.copytree(SHIPPED_MODELS / "six-dof", tmp_path / "m") / name
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(VsensorError, match=cause):
        bundle.load(tmp_path / "m")


@pytest.mark.parametrize("plant", [lambda path, real: path.symlink_to(real), lambda path, _: os.mkfifo(path)])
def test_a_bundle_reads_only_plain_files_inside_its_folder(tmp_path, plant):
    path = shutil.copytree(SHIPPED_MODELS / "six-dof", tmp_path / "m") / "baseline.npy"
    plant(path, path.rename(tmp_path / "outside.npy"))
    with pytest.raises(VsensorError, match=r"baseline\.npy is not a plain file inside"):
        bundle.load(tmp_path / "m")


def external_weight(model):
    weight = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(weight, "weights.bin")
    weight.ClearField("raw_data")


def add_node(operator, **options):
    return lambda model: model.graph.node.append(onnx.helper.make_node(operator, [], ["unused"], **options))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (external_weight, "weight stored outside it"),
        (add_node("Loop"), "operator 'Loop'"),
        (add_node("Add", domain="custom"), "custom operator"),
        (add_node("Add", value=onnx.TensorProto()), "tensor or graph as an attribute"),
        (lambda model: model.functions.add(name="Add"), "part that is not allowed"),
    ],
)
def test_a_graph_may_only_compute_even_with_a_right_hash(tmp_path, change, cause):
    whole, _ = bundle.load(SHIPPED_MODELS / "six-dof")
    change(model := onnx.load_from_string(whole.graphs[0]))
    dataclasses.replace(whole, graphs=[model.SerializeToString()]).save(tmp_path / "m", lambda _: "")
    with pytest.raises(VsensorError, match=cause):
        bundle.load(tmp_path / "m")


@pytest.mark.parametrize("step", ["fsync", "rename"])
def test_a_save_that_fails_on_a_full_disk_leaves_the_old_bundle(tmp_path, monkeypatch, step):
    folder, real = shutil.copytree(SHIPPED_MODELS / "six-dof", tmp_path / "m"), getattr(os, step)
    before, (other, _) = (
        {path.name: path.read_bytes() for path in folder.iterdir()},
        bundle.load(SHIPPED_MODELS / "frame"),
    )

    def full(source, *more):
        if step == "fsync" or source.name == "new":
            raise OSError(28, "No space left on device")
        real(source, *more)

    monkeypatch.setattr(os, step, full)
    with pytest.raises(OSError, match="No space"):
        other.save(folder, lambda _: "")
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    assert list(tmp_path.iterdir()) == [folder]
