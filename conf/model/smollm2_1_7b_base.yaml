id: HuggingFaceTB/SmolLM2-1.7B
mem_gb: 32
shapes:
  SmolLM2-1.7B:
    model_type: llama
    num_hidden_layers: 24
    hidden_size: 2048
    intermediate_size: 8192
    num_attention_heads: 32
    num_key_value_heads: 32
    head_dim: 64
    vocab_size: 49152
    tie_word_embeddings: true
