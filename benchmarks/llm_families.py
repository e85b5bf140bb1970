"""Checks `graphkit.llm` against real `generate` calls, on small configs of transformers' families.

    python benchmarks/llm_families.py [MODEL_TYPE ...]

Without names it tries every causal and sequence-to-sequence family. MACs are counted independently of graphkit, from
the kernels that a CPU runs, and the cache is the one that `generate` returns.
"""

from __future__ import annotations

import sys
import warnings
from collections import Counter
from math import prod
from typing import Any

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode
from transformers.models.auto import modeling_auto

import graphkit

LAYERS, WINDOW, EXPERTS, CHOSEN = 4, 8, 4, 2
WORKLOADS = ((5, 9, 2), (11, 1, 1))  # prompt, generate and batch: steps across a window, and a prompt past it
_MOST_PARAMS = 60_000_000
_SMALL = {
    "vocab_size vocab_size_per_layer_input decoder_vocab_size src_vocab_size tgt_vocab_size": 128,
    "hidden_size d_model n_embd n_embed emb_dim embed_dim word_embed_proj_dim lru_width attention_hidden_size": 64,
    "intermediate_size ffn_dim d_ff n_inner dff encoder_ffn_dim decoder_ffn_dim ffn_hidden_size": 96,
    "intermediate_size_mlp dense_intermediate_size shared_intermediate_size": 96,
    "moe_intermediate_size shared_expert_intermediate_size moe_shared_expert_intermediate_size": 32,
    "expert_ffn_hidden_size": 32,
    "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers num_decoder_layers": LAYERS,
    "num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads": 4,
    "num_key_value_heads linear_num_key_heads index_n_heads": 2,
    "head_dim d_kv kv_channels v_head_dim linear_key_head_dim linear_value_head_dim index_head_dim": 16,
    "global_head_dim kv_lora_rank q_lora_rank o_lora_rank hidden_size_per_layer_input": 16,
    "qk_rope_head_dim qk_nope_head_dim rotary_dim state_size mamba_d_state ssm_state_size": 8,
    "num_experts num_local_experts n_routed_experts moe_num_experts linear_num_value_heads": EXPERTS,
    "num_experts_per_tok num_experts_per_token moe_topk moe_k top_k_experts": CHOSEN,
    "n_group topk_group n_groups mamba_n_groups first_k_dense_replace": 1,
    "sliding_window attention_chunk_size attention_window_size window_size index_topk": WINDOW,
    "mamba_n_heads mamba_num_heads chunk_size mamba_chunk_size": 8,
    "mamba_d_head mamba_head_dim": 16,
    "mamba_d_ssm": 128,
    "pad_token_id bos_token_id decoder_start_token_id": 0,
    "eos_token_id": 1,
    "num_kv_shared_layers": 0,
}
_FIELDS = {name: size for names, size in _SMALL.items() for name in names.split()}
_SET_IF_NONE = ("head_dim", "num_key_value_heads", "num_experts_per_tok", "n_routed_experts")
_OWN_FIELDS: dict[str, dict[str, Any]] = {
    "mamba2": {"num_heads": 8},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "bamba": {"attn_layer_indices": [1]},
    "dots1": {"n_shared_experts": 1},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": 64, "ffn_hidden_size": 64, "moe_num_experts": EXPERTS, "moe_top_k": CHOSEN},
    },
    "switch_transformers": {"num_sparse_encoder_layers": 2, "num_sparse_decoder_layers": 2},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
}


def small_fields(config: Any) -> dict[str, Any]:
    """The fields that shrink a family's default config, and leave its architecture as it is."""
    fields = config.to_dict()
    small: dict[str, Any] = {key: size for key, size in _FIELDS.items() if isinstance(fields.get(key), int)}
    small |= {key: _FIELDS[key] for key in _SET_IF_NONE if key in fields and fields[key] is None}
    if "kv_lora_rank" in small:
        small |= {"num_key_value_heads": 4} | ({"head_dim": 8} if "head_dim" in small else {})
    layers = getattr(config, "num_hidden_layers", None)
    for key, item in fields.items():
        if key in config.sub_configs and hasattr(getattr(config, key), "sub_configs"):
            small[key] = small_fields(getattr(config, key)) | {"model_type": item.get("model_type")}
        elif isinstance(item, list) and len(item) == layers and layers > LAYERS and not isinstance(item[0], dict):
            kinds = list(dict.fromkeys(item))
            small[key] = (kinds * LAYERS)[:LAYERS]
    return small | ({"is_decoder": True} if "is_decoder" in fields and not config.is_encoder_decoder else {})


def small_config(model_type: str, **fields: Any) -> Any:
    kind = transformers.CONFIG_MAPPING[model_type]
    return kind(**small_fields(kind()) | _OWN_FIELDS.get(model_type, {}) | fields)


def real_model(config: Any) -> Any:
    kinds = [transformers.AutoModelForCausalLM, transformers.AutoModelForImageTextToText]
    kinds.insert(0 if getattr(config, "is_encoder_decoder", False) else 2, transformers.AutoModelForSeq2SeqLM)
    kind = next((each for each in kinds if type(config) in each._model_mapping), kinds[0])
    with torch.device("meta"):
        if sum(each.numel() for each in kind.from_config(config).parameters()) > _MOST_PARAMS:
            raise ValueError("its config did not become small")
    torch.manual_seed(0)
    return kind.from_config(config).eval()


class KernelMacs(TorchDispatchMode):  # type: ignore[misc]
    macs = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), func._schema.name.rpartition("::")[2]
        if name in ("mm", "bmm", "mv", "dot", "_grouped_mm", "grouped_mm_fallback"):
            self.macs += result.numel() * args[0].shape[-1]
        elif name in ("addmm", "baddbmm"):
            self.macs += result.numel() * args[1].shape[-1]
        elif name == "convolution":
            self.macs += result.numel() * prod(args[1].shape[1:])
        elif name.startswith("_scaled_dot_product"):
            q, k, v = args[:3]
            self.macs += prod(q.shape[:-1]) * k.shape[-2] * (q.shape[-1] + v.shape[-1])
        return result


def held_bytes(item: Any, seen: set[int]) -> int:
    """The bytes of all tensors within a cache, apart from its counters."""
    if id(item) in seen or isinstance(item, type | torch.nn.Module):
        return 0
    seen.add(id(item))
    if torch.is_tensor(item):
        return item.nbytes if item.dim() else 0
    members = item if isinstance(item, list | tuple | dict) else getattr(item, "__dict__", {})
    return sum(held_bytes(each, seen) for each in (members.values() if isinstance(members, dict) else members))


def generation(model: Any, prompt: int, generate: int, batch: int) -> Any:
    ids = torch.randint(3, 100, (batch, prompt), generator=torch.Generator().manual_seed(0))
    options = {"max_new_tokens": generate, "min_new_tokens": generate, "do_sample": False, "use_cache": True}
    options |= {"decoder_start_token_id": 0, "num_beams": 1}
    return model.generate(ids, **options, return_dict_in_generate=True)


def really_generated(model: Any, *workload: int) -> tuple[int, int]:
    """The MACs of a call of `generate`, and the bytes of the cache that it ends with."""
    with KernelMacs() as counter:
        result = generation(model, *workload)
    return counter.macs, held_bytes(result.cache, set())


def recorded_macs(model: Any, *workload: int) -> object:
    """An einsum that sums over one element has MACs by graphkit's rule, though torch runs it as a plain product."""
    return graphkit.analyze(lambda: generation(model, *workload).sequences, ()).total()


def verdict(model_type: str) -> tuple[str, str]:
    try:
        model = real_model(config := small_config(model_type))
        expected = [really_generated(model, *workload) for workload in WORKLOADS]
    except Exception as error:
        return "skipped", f"transformers cannot run the small config: {str(error).strip()[:70]!r}"
    for (prompt, generate, batch), truth in zip(WORKLOADS, expected, strict=True):
        try:
            serving = graphkit.llm(config, prompt=prompt, generate=generate, batch=batch)
        except graphkit.GraphkitError as error:
            return "refused", str(error)[:250]
        found = serving.generate.macs, serving.generate.state_bytes
        if found[0] != truth[0] and found[1] == truth[1] and found[0] == recorded_macs(model, prompt, generate, batch):
            return "by rule", f"{found[0] - truth[0]:,} more MACs than the kernels, as `analyze` of the real call has"
        if found != truth or serving.status != "exact":
            return "DIFFERENT", f"{prompt}+{generate}: {found} for {truth}, {serving.status} {serving.warnings}"
        if generate > 1:
            phase = serving.generate
            shares = serving.active_params / serving.params, phase.masked_attention_macs / (phase.attention_macs or 1)
    return "equal", "{:.0%} of the parameters are active, and masks leave {:.0%} of attention".format(*shares)


def main(names: list[str]) -> int:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    tables = (
        modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES | modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES
    )
    counts: Counter[str] = Counter()
    for name in names or sorted(tables):
        outcome, detail = verdict(name)
        counts[outcome] += 1
        print(f"{name:28} {outcome:10} {detail}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    return 1 if counts["DIFFERENT"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
