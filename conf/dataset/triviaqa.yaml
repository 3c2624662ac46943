name: TriviaQA
preset:
  id: mandarjoshi/trivia_qa
  config: unfiltered.nocontext
  split: validation
