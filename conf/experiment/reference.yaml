# @package _global_
# Every study on two models that a CPU can run, in several hours. docs/results.md has a shorter way.
name: reference-run  # outputs/reference holds the committed export
dataset:
  limit: 1500
studies:
  [knockout, sources, tokens, heads, behaviour, patching, answer_only, saliency, boundary, awareness, audit, detectors,
   transfer]
hydra:
  sweeper:
    params:
      model: smollm2_135m,smollm2_360m
      dataset: cities,popqa,triviaqa,hotpotqa,nq
      anchor: question,random
