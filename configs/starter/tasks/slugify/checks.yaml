# yaml-language-server: $schema=../../schemas/checks.json
# The reward is the weighted mean of these checks.
checks:
  - id: tests  # tests/test.sh
  # - {id: compiles, run: python3 -m py_compile slugify.py, fatal: true}
  # - {id: tested, judge: Ran the code before it finished., weight: 0.5}  # needs a `grader` in the matrix
