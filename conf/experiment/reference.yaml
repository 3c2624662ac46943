# @package _global_
# What the jobs of the reference study share. scripts/reference_study.sh runs the whole of it, larger models included.
defaults:
  - override /prompt: free
grader: nli
name: reference-run  # outputs/reference holds the committed export
dataset:
  limit: 500
studies: [knockout, sources, audit, behaviour, transfer, detectors]
detectors: [logits_mean, logits_min, probe_default, probe, mop, stacked, rauq, probe_logprobs]
behaviour:
  limit: 40
plot:  # keeps the committed export under 8 MB
  formats: [png]
  dpi: 130
  columns: 5
hydra:
  sweeper:
    params:
      model: smollm2_135m,smollm2_360m
      dataset: triviaqa,popqa,nq,hotpotqa
      probe.kind: plain,tuned
      anchor: question,random
