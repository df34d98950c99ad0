"""Models whose parameters are sharded over the ranks, which a pass must not run."""

from torch import nn

from noisyfilter.embed import Embedder, ModelFeatures
from noisyfilter.embed.auto import Auto
from noisyfilter.embed.direct import Function

SHARDED = "The model is sharded (FSDP or DeepSpeed ZeRO-3), so a pass cannot run it"


def usable_model(model: nn.Module | None, embedder: Embedder) -> tuple[nn.Module | None, list[str]]:
    """The model, unless it is sharded; and what the user should know.

    A forward pass outside the training step would gather the shards out of turn.
    """
    if model is None or not _is_sharded(model):
        return model, []
    if isinstance(embedder, ModelFeatures | Function):
        raise ValueError(f"{SHARDED}. Leave embed at 'auto', or pass embed=Pretrained(name).")
    note = f"{SHARDED}, and only the inputs are used. embed=Pretrained(name) may do better."
    return None, [note] if isinstance(embedder, Auto) else []


def _is_sharded(model: nn.Module) -> bool:
    # Lightning hands callbacks the module inside the wrapper, where only these marks show.
    by_fsdp = any(getattr(part, "_is_fsdp_managed_module", False) for part in model.modules())
    return by_fsdp or any(hasattr(parameter, "ds_id") for parameter in model.parameters())
