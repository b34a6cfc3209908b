"""ModernBERT on Triton Inference Server's Python backend: token ids in, one unit vector for each sequence out.

    tritonserver --model-repository examples/triton/models

A request holds `[sequences, length]` ids, padded with the model's own padding id.
"""

import json
from typing import Any

import torch
import triton_python_backend_utils as triton  # type: ignore[import-not-found]
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.dlpack import from_dlpack
from transformers import AutoModel

import warpfit


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        source = json.loads(args["model_config"])["parameters"]["model"]["string_value"]
        on_gpu = args["model_instance_kind"] == "GPU"
        self.device = torch.device(f"cuda:{args['model_instance_device_id']}" if on_gpu else "cpu")
        model = AutoModel.from_pretrained(source, dtype=best_dtype(self.device)).to(self.device).eval()
        self.config = model.config
        # torch is as fast on the CPU. It is forced there so that the example runs the same code everywhere.
        self.model = warpfit.accelerate(model, force=not on_gpu)
        self.embed([torch.zeros(1, dtype=torch.int64)])  # Compiles the kernels of every batch shape.
        triton.Logger.log_info(f"What runs {source}:\n{warpfit.report()}")

    def execute(self, requests: list[Any]) -> list[Any]:
        # DLPack both ways: some releases of the backend lose the values of NumPy 2's arrays.
        batches = [from_dlpack(triton.get_input_tensor_by_name(each, "input_ids")) for each in requests]
        # An id out of range would end the CUDA context, and with it every later request.
        faults = [self.fault_of(ids) for ids in batches]
        sound = [ids for ids, fault in zip(batches, faults, strict=True) if fault is None]
        sequences = [sequence for ids in sound for sequence in ids]
        results = iter(torch.split(self.embed(sequences), [len(ids) for ids in sound]) if sound else ())
        return [
            triton.InferenceResponse(output_tensors=[triton.Tensor.from_dlpack("embedding", next(results))])
            if fault is None
            else triton.InferenceResponse(error=triton.TritonError(fault, triton.TritonError.INVALID_ARG))
            for fault in faults
        ]

    def fault_of(self, ids: Tensor) -> str | None:
        vocabulary, longest = self.config.vocab_size, self.config.max_position_embeddings
        if ids.numel() == 0 or ids.shape[1] > longest:
            return f"input_ids has shape {list(ids.shape)}; expected sequences of 1 to {longest} ids"
        if ids.min() < 0 or ids.max() >= vocabulary:
            return f"input_ids has values from {ids.min()} to {ids.max()}; expected 0 to {vocabulary - 1}"
        return None

    @torch.inference_mode()
    def embed(self, sequences: list[Tensor]) -> Tensor:
        ids = pad_sequence(sequences, batch_first=True, padding_value=self.config.pad_token_id)
        # A mask that stays on the host spares the model a wait for the GPU.
        mask = ids != self.config.pad_token_id
        hidden = self.model(input_ids=ids.to(self.device), attention_mask=mask).last_hidden_state
        total = (hidden.float() * mask.to(self.device).unsqueeze(-1)).sum(dim=1)
        return torch.nn.functional.normalize(total, dim=1).cpu()


def best_dtype(device: torch.device) -> torch.dtype:
    """A T4 has no tensor cores for bfloat16."""
    if device.type == "cpu":
        return torch.float32
    return torch.bfloat16 if "bf16_tensor_cores" in warpfit.features(device) else torch.float16
