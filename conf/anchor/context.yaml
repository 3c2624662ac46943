name: context
