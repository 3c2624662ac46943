name: question
