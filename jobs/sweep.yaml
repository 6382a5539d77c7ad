# Searches the learning rate, the batch size and accumulation for Whisper.
#   whisper-ray tune jobs/sweep.yaml data.train=YOURS data.eval=YOURS
#   whisper-ray train runs/sweep/best.yaml
model: openai/whisper-small
output: runs/sweep
data:
  train: data/cv-corpus/train.tsv
  eval: data/cv-corpus/dev.tsv
train:
  epochs: 1
eval:
  sample: 200 # rows, at each rung
tune:
  trials: 12
  space:
    train.learning_rate: {min: 1e-6, max: 3e-4, log: true}
    train.batch_size: [16, 32, 64]
    train.accumulation: [1, 2, 4]
