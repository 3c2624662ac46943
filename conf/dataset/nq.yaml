name: NQ
preset:
  id: google-research-datasets/nq_open
  split: validation
