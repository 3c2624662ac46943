id: Qwen/Qwen3-8B
mem_gb: 48
shapes:
  Qwen3-8B:
    model_type: qwen3
    num_hidden_layers: 36
    hidden_size: 4096
    intermediate_size: 12288
    num_attention_heads: 32
    num_key_value_heads: 8
    head_dim: 128
    vocab_size: 151936
    tie_word_embeddings: false
