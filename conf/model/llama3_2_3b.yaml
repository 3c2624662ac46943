id: meta-llama/Llama-3.2-3B
mem_gb: 32
shapes:
  Llama-3.2-3B:
    model_type: llama
    num_hidden_layers: 28
    hidden_size: 3072
    intermediate_size: 8192
    num_attention_heads: 24
    num_key_value_heads: 8
    head_dim: 128
    vocab_size: 128256
    tie_word_embeddings: true
