name: HotpotQA
preset:
  id: hotpotqa/hotpot_qa
  config: distractor
  split: validation
