"""Work in this process, with no service."""

import pytest

from npuforge import Refused
from npuforge.local import LocalCompiler
from tests.samples import adder


def test_a_failure_to_export_is_blamed_on_the_model_only_if_it_was_uploaded(monkeypatch, tmp_path):
    compiler = LocalCompiler()
    (model := compiler.compile(adder())).save(tmp_path / "model.npuf")
    monkeypatch.setattr("engines.exporters.export._choose_opset", lambda *_: {}["a bug"])
    with pytest.raises(KeyError):
        model.export(tmp_path / "model.onnx")
    with pytest.raises(Refused, match="does not fit its tensors"):
        compiler.upload_model(tmp_path / "model.npuf").export(tmp_path / "model.onnx")
