id: meta-llama/Llama-3.2-1B
mem_gb: 32
shapes:
  Llama-3.2-1B:
    model_type: llama
    num_hidden_layers: 16
    hidden_size: 2048
    intermediate_size: 8192
    num_attention_heads: 32
    num_key_value_heads: 8
    head_dim: 64
    vocab_size: 128256
    tie_word_embeddings: true
