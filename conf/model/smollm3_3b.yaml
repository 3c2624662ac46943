id: HuggingFaceTB/SmolLM3-3B
mem_gb: 32
shapes:
  SmolLM3-3B:
    model_type: smollm3
    num_hidden_layers: 36
    hidden_size: 2048
    intermediate_size: 11008
    num_attention_heads: 16
    num_key_value_heads: 4
    head_dim: 128
    vocab_size: 128256
    tie_word_embeddings: true
