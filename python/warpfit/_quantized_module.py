"""What modules with quantised weights share: their tensors keep the checkpoint's names, shapes and dtypes."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from ._formats import FORMATS, Scaling, unpacked_shape
from ._scale_grid import Shard, StoredWeight, kernel_scales, pick
from ._sharded import is_dtensor, local, shard_of


class QuantizedModule(torch.nn.Module):
    """Its narrow values are frozen parameters, which sharding follows. Its scales are buffers, whole on every rank."""

    stored: tuple[StoredWeight, ...]
    # Both by the name of the values. They are replaced and never changed, so that the class can hold the usual case.
    _shards: dict[str, Shard] = {}  # noqa: RUF012
    _rearranged: dict[str, Scaling] = {}  # noqa: RUF012  Where the kernels do not take the stored scales.
    # Asks transformers' tensor parallelism for local tensors.
    _hf_quantized_needs_local_tp = True

    def scaling(self, index: int = 0) -> Scaling:
        """What goes with the values of `stored[index]` to the kernels."""
        stored = self.stored[index]
        if self._rearranged:
            return self._rearranged[stored.data]
        buffers: dict[Any, Any] = self._buffers
        return buffers[stored.scales], buffers.get(stored.global_scale), stored.format

    def values(self, stored: StoredWeight) -> Tensor:
        data: Tensor = getattr(self, stored.data)
        dtype = FORMATS[stored.format].data
        if data.dtype != dtype:
            # FSDP's mixed precision widens FP8 values as it gathers them, which loses nothing.
            data = data.view(dtype) if data.dtype == torch.int8 else data.to(dtype)
        return data.flatten(-2) if data.dim() == 4 else data  # gpt-oss has an axis for the blocks.

    def settle(self) -> None:
        """Lays the scales out for the kernels, after they or their place have changed."""
        self._rearranged = {}
        for name, buffer in self._buffers.items():
            self._buffers[name] = local(buffer)  # `parallelize_module` makes them replicated DTensors.
        made_for_the_kernels = "stored" not in vars(self) and not self._shards
        if made_for_the_kernels or any(getattr(self, stored.scales).is_meta for stored in self.stored):
            return
        scalings = self._arrange()
        as_stored = [self.scaling(index) for index in range(len(self.stored))]
        if any(new[0] is not old[0] or new[1] is not old[1] for new, old in zip(scalings, as_stored, strict=True)):
            self._rearranged = {stored.data: scaling for stored, scaling in zip(self.stored, scalings, strict=True)}

    def note_shards(self) -> None:
        """Follows weights that tensor parallelism has just made DTensors."""
        sharded = [stored for stored in self.stored if is_dtensor(getattr(self, stored.data))]
        if sharded:
            self._shards = {stored.data: shard_of(self.values(stored).detach()) for stored in sharded}
            self.settle()

    def _shard(self, stored: StoredWeight) -> Shard:
        return self._shards.get(stored.data) or Shard.whole(unpacked_shape(self.values(stored)))

    def _arrange(self) -> list[Scaling]:
        return [
            (kernel_scales(getattr(self, each.scales), each, self._shard(each)), self._global_scale(each), each.format)
            for each in self.stored
        ]

    def _global_scale(self, stored: StoredWeight, part: int = 0) -> Tensor | None:
        if stored.global_scale is None:
            return None
        scale: Tensor = getattr(self, stored.global_scale)
        if scale.numel() == 1:
            return scale
        shard = self._shard(stored)
        return pick(scale.reshape(shard.shape[0], -1)[:, part].contiguous(), shard.indices[0])

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "forward":
            # transformers shards a module and then wraps it. From inside the wrapper, the shards' places are hidden.
            self.note_shards()

    def register_forward_pre_hook(self, hook: Any, **options: Any) -> RemovableHandle:
        if str(getattr(hook, "__module__", "")).startswith("torch.distributed.tensor."):
            self.note_shards()  # `parallelize_module` has just sharded it. The first call may be a compiler's.
        return super().register_forward_pre_hook(hook, **options)

    def __getstate__(self) -> dict[str, Any]:
        # torch.save refuses two views of the same bytes with different dtypes.
        return {**super().__getstate__(), "_rearranged": {}}  # type: ignore[no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self.settle()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`half()` and `to()` move the weights and their scales, and leave their dtypes."""
        kept = [*self.buffers(recurse=False), *(getattr(self, stored.data) for stored in self.stored)]

        def apply(tensor: Tensor) -> Tensor:
            if not any(tensor is each for each in kept):
                return fn(tensor)
            # Those casts pass integers by. Only type() does not.
            moved = fn(tensor.detach().unsqueeze(-1).view(torch.uint8))
            return moved.view(tensor.dtype).squeeze(-1) if moved.dtype == torch.uint8 else tensor.to(moved.device)

        super()._apply(apply, recurse)  # type: ignore[no-untyped-call]
        self.settle()
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        for stored in self.stored:
            # Torch would round a plain weight and keep the old scales.
            given, dtype = state_dict.get(prefix + stored.data), getattr(self, stored.data).dtype
            if isinstance(given, Tensor) and given.dtype != dtype:
                raise TypeError(
                    f"{prefix}{stored.data} has dtype {given.dtype}; expected {dtype}. "
                    "Load plain weights before quantising the model"
                )
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        self.settle()
