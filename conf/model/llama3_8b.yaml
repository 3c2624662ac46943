id: meta-llama/Meta-Llama-3-8B
mem_gb: 48
shapes:
  Llama-3-8B:
    model_type: llama
    num_hidden_layers: 32
    hidden_size: 4096
    intermediate_size: 14336
    num_attention_heads: 32
    num_key_value_heads: 8
    head_dim: 128
    vocab_size: 128256
    tie_word_embeddings: false
