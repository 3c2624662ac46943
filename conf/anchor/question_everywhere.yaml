name: question_everywhere
