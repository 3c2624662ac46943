# @package _global_
# What the jobs of the reference study share. scripts/reference_study.sh runs the whole of it.
defaults:
  - override /prompt: free
grader: nli
name: reference-run  # outputs/reference holds the committed export
dataset:
  limit: 500
studies: [knockout, sources, audit, transfer, detectors]
detectors: [logits_mean, logits_min, probe, mop, probe_logprobs]
plot:  # keeps the committed export small
  formats: [png]
  dpi: 130
hydra:
  sweeper:
    params:
      model: smollm2_1_7b_base
      dataset: popqa,triviaqa,hotpotqa,nq
      probe.kind: plain,tuned
      anchor: question,random
