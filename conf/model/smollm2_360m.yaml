id: HuggingFaceTB/SmolLM2-360M-Instruct
mem_gb: 16
shapes:
  SmolLM2-360M-Instruct:
    model_type: llama
    num_hidden_layers: 32
    hidden_size: 960
    intermediate_size: 2560
    num_attention_heads: 15
    num_key_value_heads: 5
    head_dim: 64
    vocab_size: 49152
    tie_word_embeddings: true
