"""The `forward` of accelerated encoders. What the fast path does not cover goes to the stock one."""

import atexit
from collections.abc import Callable
from inspect import signature
from typing import Any, ClassVar, Self
from weakref import WeakSet

import torch
from torch import Tensor
from torch.nn import Module

from ..._dispatch import is_direct, unobserved
from ..modules import Extension, has_global_hooks, is_hooked
from ..registry import AUTOCAST_NAMES, NAME
from .bert import BertLayers
from .modernbert import ModernBertLayers
from .runner import LinearShape, Runner

# Any other may compute something else: FlashAttention reads `position_ids` as the bounds of sequences.
_ATTENTIONS = (NAME, *AUTOCAST_NAMES, "sdpa", "eager", "flex_attention")
_RECORDED = ("output_hidden_states", "output_attentions")
_IGNORED = ("return_dict", "token_type_ids", "use_cache", "num_items_in_batch")

# A model holds its own runner. One in a global table would keep alive any model that a layer's hook refers to.
_RUNNER = "_warpfit_runner"
_with_runners: WeakSet[Module] = WeakSet()


@atexit.register
def _drop_runners() -> None:
    """Frees the graphs while CUDA and the core are still loaded."""
    for model in _with_runners:
        vars(model).pop(_RUNNER, None)


class FastEncoder(Extension):
    _layers_type: ClassVar[type[ModernBertLayers | BertLayers]]
    # What `accelerate` saw around the encoder.
    warpfit_heads: tuple[LinearShape, ...] = ()
    warpfit_head_reads_padding = False
    warpfit_head_reads_all = False

    def warpfit_runner(self) -> Runner:
        runner: Runner | None = vars(self).get(_RUNNER)
        if runner is None or not runner.watch.holds():
            runner = vars(self)[_RUNNER] = Runner(self._layers_type, self, self.warpfit_heads)
            _with_runners.add(self)
        return runner

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles hold no graphs."""
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        return {name: value for name, value in state.items() if name != _RUNNER}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Frees the graphs' memory as soon as the model moves."""
        vars(self).pop(_RUNNER, None)
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def _encode(
        self, given: dict[str, Any], mask: Any, options: dict[str, Any], has_pooler: bool
    ) -> tuple[Any, bool] | None:
        """The last hidden state, and whether its padding is zero yet. None if the fast path does not cover the call.

        Args:
            given: The arguments of the embeddings, and `position_ids`.
            mask: The attention mask.
            options: The call's other arguments.
            has_pooler: Whether the first position is read even if it is padding.
        """
        ids, embeds, positions = given["input_ids"], given["inputs_embeds"], given["position_ids"]
        tokens = embeds if ids is None else ids
        if (ids is None) == (embeds is None) or not is_direct(tokens, mask, positions):
            return None
        with unobserved(True):
            if not self._covers(tokens, tokens.dim() - (ids is None), mask, positions, options):
                return None
            # Checking every module takes as long as a few layers, so a model that passed is checked while they run.
            runner: Runner | None = vars(self).get(_RUNNER)
            is_presumed = runner is not None and self._may_try(runner)
            if runner is None or not is_presumed:
                runner = self.warpfit_runner()
                runner.served_last_call = runner.refusal is None and not runner.drops and not runner.watch.finds_hooks()
                if not runner.served_last_call:
                    return None
            runner.prepare()
        result = self._run(runner, given, mask, has_pooler)
        with unobserved(True):
            if not is_presumed or (runner.watch.holds() and not runner.watch.finds_hooks()):
                return result
        runner.served_last_call = False
        return self._encode(given, mask, options, has_pooler)

    def _may_try(self, runner: Runner) -> bool:
        """Whether a pass whose result may be thrown away is safe, and would leave no trace."""
        embeddings: Any = self._modules["embeddings"]
        has_effects = any(module.training or is_hooked(module) for module in embeddings.modules())
        return runner.served_last_call and not has_effects and runner.watch.tensors_stay()

    def _run(self, runner: Runner, given: dict[str, Any], mask: Any, has_pooler: bool) -> tuple[Any, bool] | None:
        x = self._embed(given)
        if not is_direct(x):
            return None
        with unobserved(True):
            if x.requires_grad or (x.dtype, x.device, x.shape[-1]) != (runner.dtype, runner.device, runner.width):
                return None
            reads_first = has_pooler or self.warpfit_head_reads_padding
            return runner.run(x.contiguous(), mask, given["position_ids"], reads_first, self.warpfit_head_reads_all)

    def _embed(self, given: dict[str, Any]) -> Tensor:
        x: Tensor = self._modules["embeddings"](**given)  # type: ignore[misc]
        return x

    def _covers(
        self, tokens: Tensor, axes: int, mask: Tensor | None, positions: Tensor | None, options: dict[str, Any]
    ) -> bool:
        shape = tokens.shape[:2]
        return not (
            axes != 2
            or 0 in shape
            or (mask is not None and (mask.shape != shape or mask.requires_grad))
            or (positions is not None and positions.shape not in (shape, (1, shape[1])))
            or (positions is not None and (positions.device != tokens.device or positions.requires_grad))
            or (torch.is_grad_enabled() and (tokens.requires_grad or any(p.requires_grad for p in self.parameters())))
            or torch._C._is_any_autocast_enabled()
            or has_global_hooks()
            or "_is_replica" in vars(self)  # DataParallel makes one for each call.
            or not _are_plain(options, self.config)
        )

    def _cleared(self, hidden: Tensor, mask: Any) -> Tensor:
        """With zeros at padded positions."""
        if self.warpfit_head_reads_padding or not isinstance(mask, Tensor) or mask.shape != hidden.shape[:2]:
            return hidden
        return hidden.masked_fill(mask.to(hidden.device).logical_not().unsqueeze(-1), 0)

    def _finished(self, output: Any, mask: Any, return_dict: bool | None) -> Any:
        output.last_hidden_state = self._cleared(output.last_hidden_state, mask)
        if output.hidden_states is not None:
            states = output.hidden_states
            output.hidden_states = tuple(None if each is None else self._cleared(each, mask) for each in states)
        return output.to_tuple() if return_dict is False else output


def _are_plain(options: dict[str, Any], config: Any) -> bool:
    """Whether the call asks for nothing but the last hidden state, under bidirectional attention."""
    return (
        all(value is None or value is False or name in _IGNORED for name, value in options.items())
        and not any(options.get(name, getattr(config, name, False)) for name in _RECORDED)
        and not getattr(config, "is_causal", False)
        and config._attn_implementation in _ATTENTIONS
    )


class FastModernBert(FastEncoder):
    _layers_type = ModernBertLayers

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        from transformers.modeling_outputs import BaseModelOutput

        return_dict = kwargs.pop("return_dict", getattr(self.config, "return_dict", True))
        given = {"input_ids": input_ids, "position_ids": position_ids, "inputs_embeds": inputs_embeds}
        hidden, is_clear = self._encode(given, attention_mask, kwargs, has_pooler=False) or (None, False)
        if hidden is None:
            output = super().forward(attention_mask=attention_mask, return_dict=True, **given, **kwargs)
        else:
            output = BaseModelOutput(last_hidden_state=hidden)
        return self._finished(output, None if is_clear else attention_mask, return_dict)

    def _embed(self, given: dict[str, Any]) -> Tensor:
        return super()._embed({name: given[name] for name in ("input_ids", "inputs_embeds")})


class FastBert(FastEncoder):
    _layers_type = BertLayers

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        encoder_hidden_states: Tensor | None = None,
        encoder_attention_mask: Tensor | None = None,
        past_key_values: Any = None,
        use_cache: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        from transformers.modeling_outputs import BaseModelOutputWithPoolingAndCrossAttentions

        return_dict = kwargs.pop("return_dict", getattr(self.config, "return_dict", True))
        given = {
            "input_ids": input_ids,
            "token_type_ids": token_type_ids,
            "position_ids": position_ids,
            "inputs_embeds": inputs_embeds,
        }
        options = kwargs | {
            "encoder_hidden_states": encoder_hidden_states,
            "encoder_attention_mask": encoder_attention_mask,
            "use_cache": use_cache,
        }
        if past_key_values is not None:  # Later versions warn of this name.
            options["past_key_values"] = past_key_values
        pooler: Any = self.pooler
        hidden, is_clear = self._encode(given, attention_mask, options, pooler is not None) or (None, False)
        if hidden is None:
            output = super().forward(attention_mask=attention_mask, return_dict=True, **given, **options)
        else:
            pooled = None if pooler is None else pooler(hidden)
            output = BaseModelOutputWithPoolingAndCrossAttentions(last_hidden_state=hidden, pooler_output=pooled)
        return self._finished(output, None if is_clear else attention_mask, return_dict)

    def _covers(
        self, tokens: Tensor, axes: int, mask: Tensor | None, positions: Tensor | None, options: dict[str, Any]
    ) -> bool:
        # In later versions of transformers, positions that start again separate sequences, unless there is a mask.
        make_masks: Any = self._create_attention_masks
        if positions is not None and mask is None and "position_ids" in signature(make_masks).parameters:
            return False
        return super()._covers(tokens, axes, mask, positions, options)
