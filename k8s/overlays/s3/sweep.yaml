output: s3://REPLACE/runs/sweep
data:
  train: s3://REPLACE/corpus
  eval: s3://REPLACE/corpus
workers: 1
train:
  epochs: 1
tune:
  trials: 12
  parallel: 2
