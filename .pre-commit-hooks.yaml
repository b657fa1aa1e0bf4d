- id: migrate-codemod
  name: migrate codemod
  description: Rewrite code for early PyTorch so that it gives the same numbers today.
  entry: migrate codemod
  args: [--write]
  language: python
  types_or: [python, jupyter]
  # One process for all files, since a class and its callers change together.
  require_serial: true
