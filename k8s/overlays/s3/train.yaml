output: s3://REPLACE/runs/train
data:
  train: s3://REPLACE/corpus
  eval: s3://REPLACE/corpus
eval:
  every: 1000
