name: answer
