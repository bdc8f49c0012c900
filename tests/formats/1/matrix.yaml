# results.tar.gz is what this matrix gave in results format 1.
tasks: [tasks/*]
axes:
  worker:
    gold: {harness: oracle}
    model: {harness: builtin, model: scripted/any}
baseline: {worker: gold}
grader: scripted/judge
sandbox: local
trials: 2
