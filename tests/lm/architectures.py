"""A tiny random model of any causal architecture that transformers has.

The default config is shrunk by the names of its fields. Windows, chunks and top-k become a few tokens long,
so that short sequences go past them.
"""

import dataclasses

import torch
import transformers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

KINDS = sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
VOCABULARY = 128
REACH = 12
"""The size of every window, chunk and top-k of keys."""
_MOST_WEIGHTS = 8_000_000

_SIZES = {
    VOCABULARY: "vocab_size vocab_size_per_layer_input decoder_vocab_size unpadded_vocab_size "
    "output_vocab_size shape_vocab_size pronunciation_vocab_size encoder_hash_byte_group_vocab",
    64: "max_position_embeddings n_positions max_target_positions max_seq_len",
    32: "hidden_size n_embd d_model emb_dim embedding_size word_embed_proj_dim out_hidden_size "
    "embed_dim embedding_dim input_embedding_size output_embedding_size lru_width mm_embed_dim "
    "audio_embed_dim output_proj_dims",
    24: "intermediate_size n_inner ffn_dim decoder_ffn_dim encoder_ffn_dim ffn_hidden_size dff "
    "d_inner intermediate_size_mlp dense_intermediate_size first_dense_intermediate_size "
    "mlp_only_intermediate_size prefix_dense_intermediate_size dim_ff mlp_dim",
    16: "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size kv_lora_rank "
    "q_lora_rank expert_ffn_hidden_size shared_experts_intermediate_size o_lora_rank "
    "original_max_position_embeddings moe_shared_expert_intermediate_size",
    REACH: "sliding_window sliding_window_size attention_chunk_size index_topk floor_scale window_size "
    "attention_window_size keep_window_size indexer_budget log_scaling_n_floor",
    8: "head_dim swa_head_dim global_head_dim v_head_dim index_head_dim kv_channels d_head dim_head "
    "hidden_size_per_layer_input qk_nope_head_dim linear_key_head_dim linear_value_head_dim "
    "linear_head_dim indexer_head_dim mamba_n_heads mamba_chunk_size mamba_d_state state_size "
    "ssm_state_size",
    4: "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers "
    "num_attention_heads n_head n_heads num_heads attention_heads decoder_attention_heads "
    "encoder_attention_heads swa_num_attention_heads num_experts num_local_experts "
    "n_routed_experts moe_num_experts qk_rope_head_dim rotary_dim laurel_rank",
    2: "num_key_value_heads swa_num_key_value_heads num_experts_per_tok moe_k moe_topk top_k_experts "
    "index_n_heads index_num_heads indexer_n_heads indexer_compress_ratio max_window_layers "
    "sliding_window_pattern depth linear_num_key_heads linear_num_value_heads",
    1: "indexer_kv_heads n_group topk_group first_k_dense_replace n_shared_experts num_dense_layers "
    "eos_token_id",
    0: "num_kv_shared_layers pad_token_id bos_token_id",
    0.2: "initializer_range init_std",
}
_SMALL = {name: size for size, names in _SIZES.items() for name in names.split()}
_SMALL |= {"is_decoder": True, "use_sliding_window": True}
_ALTERNATING = {"layer_types": ["sliding_attention", "full_attention"] * 2}
_OWN = {
    "cohere_compass_text": {
        "rope_parameters": {
            "full_attention": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [1, 1, 2]}
        }
    },
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 24, "hidden_size": 32},
    },
    "falcon_h1": {"mamba_d_ssm": 64},
    "gemma4_text": _ALTERNATING | {"global_head_dim": 16},
    "gemma4_unified_text": _ALTERNATING | {"global_head_dim": 16},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "kolibri1_1": {
        "head_dim": 16,
        "index_num_local_tokens": 2,
        "index_num_sink_tokens": 1,
        "index_compression": 2,
    },
    "laguna": _ALTERNATING,
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "minimax_m3_vl_text": {"layer_types": ["full_attention", "indexed_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mamba2": {"head_dim": 16, "n_groups": 1},
    "mellum": _ALTERNATING,
    "reformer": {"axial_pos_embds": False},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"attn_layer_period": 1, "attn_layer_offset": 0},
    "zamba2": {"layers_block_type": ["mamba", "hybrid"] * 2},
    "zaya": {"num_experts_per_tok": 1},
}
"""What some architectures need besides."""


def build(kind, **overrides):
    """Raises if the architecture cannot be built small."""
    model_class = getattr(transformers, MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[kind])
    config_class = model_class.config_class or CONFIG_MAPPING[kind]
    config = config_class(**_shrunk(config_class) | overrides)
    config._attn_implementation = "eager"
    with torch.device("meta"):
        if (weights := model_class(config).num_parameters()) > _MOST_WEIGHTS:
            raise ValueError(f"{weights} weights")
    torch.manual_seed(0)
    return model_class(config).eval().requires_grad_(False)


def _shrunk(config_class):
    names = {one.name for one in dataclasses.fields(config_class)}
    options = {name: _SMALL[name] for name in names & _SMALL.keys()}
    if "qk_rope_head_dim" in names:  # latent attention has a key for every head, and derives its head size
        options["num_key_value_heads"] = options["num_attention_heads"]
        options.pop("head_dim", None)
    for name, part in config_class.sub_configs.items():
        if part is transformers.AutoConfig:
            part = type(getattr(config_class(), name))
        if dataclasses.is_dataclass(part):
            fewer_layers = {"num_hidden_layers": 1} if name in ("vision_config", "audio_config") else {}
            options[name] = part(**_shrunk(part) | fewer_layers)
    return options | _OWN.get(config_class.model_type, {})
