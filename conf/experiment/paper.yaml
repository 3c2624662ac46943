# @package _global_
# Every study but robustness, which takes five times the disk, on the paper's twelve models.
defaults:
  - override /prompt: free
grader: nli
studies:
  [knockout, sources, tokens, heads, behaviour, patching, answer_only, saliency, boundary, awareness, audit, detectors,
   transfer, restatement, candidates]
detectors:
  [p_true, logits_mean, logits_min, probe_default, probe, mop, mop_random_gate, mop_vanilla, pr, stacked,
   question_only, self_consistency, semantic_entropy, stacked_sampled, rauq, probe_logprobs]
plot:
  panels:
    - [Llama-3.2-1B, Llama-3.2-3B]
    - [Llama-3-8B, Llama-3-70B]
    - [Llama-3.2-3B-Instruct, Llama-3-8B-Instruct]
    - [Mistral-7B-v0.1, Mistral-7B-v0.3]
    - [Mistral-7B-Instruct-v0.1, Mistral-7B-Instruct-v0.3]
    - [Qwen3-8B, Qwen3-32B]
hydra:
  sweeper:
    params:
      model: >-
        llama3_2_1b,llama3_2_3b,llama3_8b,llama3_70b,llama3_2_3b_instruct,llama3_8b_instruct,
        mistral_7b_v0_1,mistral_7b_v0_3,mistral_7b_instruct_v0_1,mistral_7b_instruct_v0_3,
        qwen3_8b,qwen3_32b
      dataset: popqa,triviaqa,hotpotqa,nq
      probe.kind: plain,tuned
      anchor: question,random
