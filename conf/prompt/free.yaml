name: free
template: "Q: {question}\nA:"
chat: true
max_new_tokens: 100
answer_span: reader
