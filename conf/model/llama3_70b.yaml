id: meta-llama/Meta-Llama-3-70B
mem_gb: 192
shapes:
  Llama-3-70B:
    model_type: llama
    num_hidden_layers: 80
    hidden_size: 8192
    intermediate_size: 28672
    num_attention_heads: 64
    num_key_value_heads: 8
    head_dim: 128
    vocab_size: 128256
    tie_word_embeddings: false
