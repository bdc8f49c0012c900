# yaml-language-server: $schema=schemas/matrix.json
# Every task runs with every combination of the axes' values.
#
#   quadrat plan matrix.yaml    shows what would run, and spends nothing
#   quadrat run matrix.yaml     runs what is missing, so it also resumes and tops up
name: starter
tasks: [tasks/*]  # folders or globs, relative to this file

axes:
  # These two need no key. `oracle` runs the task's solution and should score 1;
  # `noop` does nothing and should score 0.
  harness: [oracle, noop]

  # To compare real models, use these lines instead, and put ANTHROPIC_API_KEY
  # and OPENAI_API_KEY in your environment or in a .env file.
  # harness: [builtin]
  # model: [anthropic/claude-sonnet-5-5, openai/gpt-5.6-luna]

  # An axis of your own has any name. Each value is a patch to the trial's settings.
  # guidance:
  #   none: {}
  #   test-first: {instructions: Write a failing test before you change the code.}

trials: 2  # independent samples of each cell

# budget_usd: 5  # the most that all runs into one results folder may spend
# limits: {time: 10m, turns: 50, cost_usd: 1}  # for each trial
# grader: {model: anthropic/claude-sonnet-5-5}  # for `judge` checks in a task's checks.yaml
# sandbox: docker  # by default Docker if an engine answers, or else `local`
# concurrency: 8  # trials at once
