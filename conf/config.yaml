# Every key and its default comes from the dataclasses in anchoring/config/; docs/config.md lists them.
# Later entries win, and the command line wins over all.
defaults:
  - dataclass_defaults
  - model: smollm2_135m
  - dataset: cities
  - prompt: short
  - anchor: question
  - layers: all
  - launcher: local
  - optional local: default # one site's settings: see docs/cluster.md
  - experiment: null
  - _self_
