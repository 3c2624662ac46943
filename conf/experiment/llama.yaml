# @package _global_
# The paper's two main figures, and the sources of the signal.
defaults:
  - override /prompt: free
grader: nli
studies: [knockout, sources, restatement]
restatement:
  forms: [own]
plot:
  panels:
    - [Llama-3.2-1B, Llama-3.2-3B]
    - [Llama-3-8B, Llama-3-70B]
hydra:
  sweeper:
    params:
      model: llama3_2_1b,llama3_2_3b,llama3_8b,llama3_70b
      dataset: popqa,triviaqa,hotpotqa,nq
      probe.kind: plain,tuned
      anchor: question,random
