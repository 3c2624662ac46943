name: subject
