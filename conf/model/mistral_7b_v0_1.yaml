id: mistralai/Mistral-7B-v0.1
mem_gb: 48
shapes:
  Mistral-7B-v0.1:
    model_type: mistral
    num_hidden_layers: 32
    hidden_size: 4096
    intermediate_size: 14336
    num_attention_heads: 32
    num_key_value_heads: 8
    head_dim: 128
    vocab_size: 32000
    tie_word_embeddings: false
