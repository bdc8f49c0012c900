checks:
  - {id: exists, run: test -f answer}
  - {id: tidy, judge: It left no stray file.}
