# @package _global_
# The main figure on a CPU, in minutes.
dataset:
  limit: 1200
hydra:
  sweeper:
    params:
      anchor: question,random
