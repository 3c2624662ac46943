name: whole_question
