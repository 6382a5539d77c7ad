output: /data/runs/sweep
data:
  train: /data/corpus
  eval: /data/corpus
workers: 1
train:
  epochs: 1
tune:
  trials: 12
  parallel: 2
