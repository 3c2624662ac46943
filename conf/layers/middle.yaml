name: middle
