output: /data/runs/train
data:
  train: /data/corpus
  eval: /data/corpus
eval:
  every: 1000
