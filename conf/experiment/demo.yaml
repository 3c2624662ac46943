# @package _global_
# The two main figures on a CPU, in minutes.
studies: [knockout, sources]
dataset:
  limit: 1200
sources:
  limit: 400
hydra:
  sweeper:
    params:
      anchor: question,random
