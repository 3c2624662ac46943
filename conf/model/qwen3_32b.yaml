id: Qwen/Qwen3-32B
mem_gb: 96
shapes:
  Qwen3-32B:
    model_type: qwen3
    num_hidden_layers: 64
    hidden_size: 5120
    intermediate_size: 25600
    num_attention_heads: 64
    num_key_value_heads: 8
    head_dim: 128
    vocab_size: 151936
    tie_word_embeddings: false
