"""The model class of examples/triton, called as the server's Python backend calls it."""

import json
import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import torch

from encoder_models import TOLERANCES, VOCABULARY, error_of, ran_fused, stock_model

MODEL = Path(__file__).parents[2] / "examples" / "triton" / "models" / "modernbert"


class TritonError(Exception):
    INVALID_ARG = "invalid argument"


def backend_module(log):
    """The server makes this module inside its own process, so it cannot be installed."""
    return SimpleNamespace(
        Logger=SimpleNamespace(log_info=log.append),
        get_input_tensor_by_name=lambda request, name: request[name],
        Tensor=SimpleNamespace(from_dlpack=lambda name, values: (name, values)),
        InferenceResponse=lambda output_tensors=(), error=None: error or dict(output_tensors),
        TritonError=TritonError,
    )


def test_a_batch_of_requests(device, tmp_path, monkeypatch):
    stock, log = stock_model("ModernBert"), []
    stock.save_pretrained(tmp_path)
    monkeypatch.setitem(sys.modules, "triton_python_backend_utils", backend_module(log))
    served = runpy.run_path(MODEL / "1" / "model.py")["TritonPythonModel"]()
    _, ids_name, result_name = re.findall(r'name: "(\w+)"', (MODEL / "config.pbtxt").read_text(encoding="utf-8"))
    served.initialize(
        {
            "model_config": json.dumps({"parameters": {"model": {"string_value": str(tmp_path)}}}),
            "model_instance_kind": "CPU" if device == "cpu" else "GPU",
            "model_instance_device_id": "0",
        }
    )
    assert "attention" in log[0]

    short, long = torch.randint(2, VOCABULARY, (1, 3)), torch.randint(2, VOCABULARY, (2, 30))
    long[1, 20:] = stock.config.pad_token_id
    requests = [{ids_name: ids} for ids in (short, torch.tensor([[VOCABULARY]]), long, short[:, :0])]
    first, out_of_range, second, empty = served.execute(requests)
    assert "expected 0 to 99" in str(out_of_range)
    assert "expected sequences of 1 to 1026 ids" in str(empty)
    assert isinstance(served.execute(requests[1:2])[0], TritonError)
    assert ran_fused()
    with torch.no_grad():
        means = torch.cat([stock(ids)[0].mean(dim=1) for ids in (short, long[:1], long[1:, :20])])
    embeddings = torch.cat((first[result_name], second[result_name]))
    assert error_of(embeddings, torch.nn.functional.normalize(means)) <= TOLERANCES[served.model.dtype]
