"""ModernBERT and BERT as a whole: no padding, fused layers, and graphs for small batches."""

from torch.nn import Module

from ..._layers import Linear
from ..job import Job
from ..modules import HOOKED, extend
from ..revisions import VERSIONS
from . import bert, modernbert
from .parts import stock_fingerprint

_STOCK_NAMES = ("ModernBertModel", "BertModel")
# Their results depend on the first position or on all, padded or not, and they never show the last hidden state.
_HEAD_THAT_READS_ALL = "ForQuestionAnswering"
_HEADS_THAT_READ_PADDING = ("ForSequenceClassification", "ForMultipleChoice", _HEAD_THAT_READS_ALL)


def rewrite(job: Job) -> None:
    for name, module in job.modules():
        if "embeddings" not in module._modules:
            continue
        code = stock_fingerprint(module)
        if code in (modernbert.MODEL, bert.MODEL):
            reason = None if getattr(module.config, "is_decoder", False) else _rewrite(job, name, module, code)
        elif type(module).__name__ in _STOCK_NAMES:
            reason = f"its code is not that of transformers {VERSIONS}"
        else:
            continue
        if reason is not None:
            job.skip(name, f"it runs module by module, with its padding: {reason}")


def _rewrite(job: Job, name: str, model: Module, code: str | None) -> str | None:
    from .models import FastBert, FastEncoder, FastModernBert  # They need NumPy, which comes with transformers.

    if (reason := job.why_slower(next(model.parameters()), "attention")) is not None:
        return reason
    if "forward" in vars(model):
        return HOOKED
    extend(model, FastBert if code == bert.MODEL else FastModernBert)
    assert isinstance(model, FastEncoder)
    bert.join_projections(model)
    parent = job.model.get_submodule(name.rpartition(".")[0])
    is_task = parent is not model and getattr(parent, "base_model", None) is model
    model.warpfit_head_reads_padding = is_task and type(parent).__name__.endswith(_HEADS_THAT_READ_PADDING)
    model.warpfit_head_reads_all = is_task and type(parent).__name__.endswith(_HEAD_THAT_READS_ALL)
    layers = {
        layer
        for part in ("layers", "encoder")
        if part in model._modules
        for layer in model.get_submodule(part).modules()
    }
    heads = (head for head in (parent if is_task else model).modules() if type(head) is Linear and head not in layers)
    model.warpfit_heads = tuple((head.out_features, head.in_features, head.bias is not None) for head in heads)
    # What stands in the way now, such as an adapter, may be gone by the time of a call.
    runner = model.warpfit_runner()
    return runner.refusal or ("some of its modules have hooks" if runner.watch.finds_hooks() else None)
