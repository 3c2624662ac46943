name: PopQA
preset:
  id: akariasai/PopQA
  split: test
